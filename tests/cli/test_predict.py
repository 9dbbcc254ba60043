import json

import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from tests.helpers import CLASSES, edit_json, street, trainer_for, write_dataset, write_pictures
from unida_d2.cli.main import main
from unida_d2.data.catalog import labelled_records
from unida_d2.data.formats.coco.panoptic import read_label
from unida_d2.data.io.images import read_picture
from unida_d2.data.io.video import Video, VideoWriter
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.inference.predictor import Predictor
from unida_d2.modeling.postprocess import detectron2_outputs


def predict(run, images, output, *flags):
    return main(["predict", *map(str, (run, images, "--output", output, *flags))])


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


def test_instances_are_scored_by_pycocotools_and_semantic_maps_hold_category_ids(trained, tmp_path):
    name, out = write_dataset(tmp_path / "set", [street()]), tmp_path / "out"
    edit_json(tmp_path / "set", lambda c: c["images"][0].update(id=42))
    assert predict(trained, name, out, "--instances", "--semantic", "--no-overlays") == 0
    car = coco_mask.encode(np.asfortranarray(street().ids == 3, np.uint8))
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": 42, "height": 64, "width": 96}],
        "categories": [{"id": 7}],
        "annotations": [
            {
                "id": 1,
                "image_id": 42,
                "category_id": 7,
                "segmentation": car,
                "area": 1,
                "iscrowd": 0,
            }
        ],
    }
    truth.createIndex()
    scorer = COCOeval(truth, truth.loadRes(str(out / "instances.json")), "segm")
    for step in (scorer.evaluate, scorer.accumulate, scorer.summarize):
        step()
    assert scorer.stats[1] > 0.99  # AP at IoU 0.5
    expected = street().paint(torch.tensor([3, 20, 7]), 255).numpy()
    assert (np.array(Image.open(out / "semantic/0.png")) == expected).mean() > 0.9
    assert not (out / "overlays").exists()


def test_ids_can_come_from_any_coco_file(trained, tmp_path, capsys):
    pictures, ids = write_pictures(tmp_path / "in", 2), tmp_path / "ids.json"
    images = [{"id": 7, "file_name": "val/0.png"}, {"id": 8, "file_name": "1.png"}]
    ids.write_text(json.dumps({"images": images[:1]}))
    assert predict(trained, pictures, tmp_path / "out", "--ids-from", ids) == 1
    assert "does not list 1.png" in capsys.readouterr().err
    ids.write_text(json.dumps({"images": images}))
    assert predict(trained, pictures, tmp_path / "out", "--ids-from", ids) == 0
    content = json.loads((tmp_path / "out/panoptic.json").read_text())
    assert [a["image_id"] for a in content["annotations"]] == [7, 8]


def test_a_video_gives_a_label_per_frame_and_an_overlay_video(trained, data, tmp_path, capsys):
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    writer = VideoWriter(tmp_path / "clip.mp4", 10, picture)
    for _ in range(5):
        writer.add(picture)
    writer.close()
    (tmp_path / "bad.mp4").write_text("no video")
    flags = "--every", 2, "--batch-size", 2
    assert predict(trained, tmp_path / "clip.mp4", tmp_path / "out", *flags) == 0
    images = json.loads((tmp_path / "out/panoptic.json").read_text())["images"]
    assert [(i["id"], i["frame"]) for i in images] == [(f"clip.mp4/00000{n}", n) for n in (0, 2, 4)]
    drawn = Video(tmp_path / "out/overlays/clip.mp4.mp4")
    assert (drawn.rate, len(list(drawn.frames()))) == (5, 3)
    assert predict(trained, tmp_path / "bad.mp4", tmp_path / "other") == 1
    assert "bad.mp4: not a video" in capsys.readouterr().err


def test_batches_change_neither_order_nor_result(trained, data):
    predictor = Predictor.from_run(trained)
    pictures = [read_picture(f"{data['DATASETS.TRAIN']}/images/{n}.png") for n in (0, 0, 0, 1, 0)]
    pictures[1] = pictures[1][:, ::-1]
    results = list(predictor.stream(enumerate(pictures), batch_size=2))
    assert [key for key, *_ in results] == list(range(5))
    assert all(torch.equal(x.ids, predictor.label(pictures[key]).ids) for key, x, _ in results)


@pytest.mark.parametrize("name", ["x.tga", "x.jp2", "x.pgm", "x.jpg"])
def test_the_size_is_the_one_that_a_viewer_shows(name, trained, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (30, 50)).save(tmp_path / name, exif=exif)
    assert predict(trained, tmp_path / name, tmp_path / "out") == 0
    assert (
        Image.open(tmp_path / "out/panoptic/x.png").size == (30, 50)[:: -1 if "jpg" in name else 1]
    )


def test_a_domain_can_be_named_and_compared_with_no_memory(trained, data, tmp_path, capsys):
    pictures = write_pictures(tmp_path / "later", 1, seed=5)
    values = {**data, "MODEL.WEIGHTS": trained, "UDA.TARGETS": pictures, "UDA.MEMORY.SHARE": 0.2}
    trainer_for(values, tmp_path / "run").train()
    assert (
        predict(tmp_path / "run", pictures, tmp_path / "out", "--domain", "later", "--compare") == 0
    )
    assert (
        json.loads((tmp_path / "out/panoptic.json").read_text())["images"][0]["domain"] == pictures
    )
    assert Image.open(tmp_path / "out/overlays/0.jpg").size == (160, 48)
    assert predict(tmp_path / "run", pictures, tmp_path / "other", "--domain", "mars") == 1
    assert "not one of this model's domains" in capsys.readouterr().err
