import json

import torch
from PIL import Image

from tests.helpers import CLASSES
from unida_d2.cli.main import main
from unida_d2.data.catalog import labelled_records
from unida_d2.data.coco_panoptic import read_label
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.modeling.postprocess import detectron2_outputs


def predict(run, images, output):
    return main(["predict", str(run), str(images), "--output", str(output)])


def test_predictions_score_what_evaluation_did(trained, data, tmp_path):
    name = data["DATASETS.TEST"]
    assert predict(trained / "model_final.pth", name, tmp_path) == 0
    content = json.loads((tmp_path / "panoptic.json").read_text())
    assert {s["category_id"] for a in content["annotations"] for s in a["segments_info"]} == {
        3,
        7,
        20,
    }
    records, evaluator = labelled_records(str(tmp_path)), PanopticEvaluator(name)
    evaluator.process(records, [detectron2_outputs(read_label(r), CLASSES) for r in records])
    expected = json.loads((trained / "results.json").read_text())[name]["panoptic_seg"]["PQ"]
    assert evaluator.evaluate()["panoptic_seg"]["PQ"] == expected


def test_each_picture_gets_its_own_result_and_a_broken_one_is_named(trained, tmp_path, capsys):
    sizes = {"a/x.jpg": (50, 40), "b/x.jpg": (1, 1), "b/x.png": (900, 3), "b/v1.2.png": (33, 77)}
    for name, size in sizes.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size).save(tmp_path / "in" / name)
    (tmp_path / "in/broken.jpg").write_text("no picture")
    assert predict(trained, tmp_path / "in", tmp_path / "out") == 1
    assert "broken.jpg" in capsys.readouterr().err
    content = json.loads((tmp_path / "out/panoptic.json").read_text())
    assert [image["id"] for image in content["images"]] == ["a/x", "b/v1.2", "b/x.jpg", "b/x.png"]
    for image in content["images"]:
        for made in (f"panoptic/{image['id']}.png", f"overlays/{image['id']}.jpg"):
            assert Image.open(tmp_path / "out" / made).size == sizes[image["file_name"]]


def test_a_datasets_labels_are_never_overwritten(trained, data, capsys):
    assert predict(trained, data["DATASETS.TEST"], data["DATASETS.TEST"]) == 1
    assert "nothing is overwritten" in capsys.readouterr().err


def test_foreign_weights_are_an_error(data, tmp_path, capsys):
    torch.save({"model": {"x": torch.zeros(1)}}, tmp_path / "other.pth")
    assert predict(tmp_path / "other.pth", data["UDA.TARGETS"], tmp_path / "out") == 1
    assert "not a unida_d2 checkpoint" in capsys.readouterr().err
