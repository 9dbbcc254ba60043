import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

from tests.helpers import (
    CATEGORIES,
    FLOAT32,
    KEEP_UNSURE,
    NETWORKS,
    VIT,
    trainer_for,
    write_pictures,
)
from unida_d2.cli.main import main
from unida_d2.data.io.images import read_picture
from unida_d2.export import onnx_file
from unida_d2.inference.predictor import Predictor
from unida_d2.modeling import CentersHead


def export(run, output, *flags):
    return main(["export", str(run), "--output", str(output), *flags])


def agreement(model, predictor, picture):
    session = onnxruntime.InferenceSession(model)
    ids, categories, *_ = session.run(None, {"picture": picture})
    label = predictor.label(picture)
    own = torch.tensor([c.id for c in predictor.classes])[label.classes]
    assert len(label) == len(categories) > 0
    return (np.append(-1, categories)[ids] == label.paint(own, -1).numpy()).mean()


def two_targets(settings, data, folder):
    targets = data["UDA.TARGETS"], write_pictures(folder / "second", seed=9)
    values = {**data, "UDA.TARGETS": targets, "UDA.SOURCE_ITERS": 30, "SOLVER.MAX_ITER": 34}
    values |= {"UDA.MEMORY.SHARE": 0.2, "SOLVER.BASE_LR": 0.004, "DATASETS.TEST": ()}
    trainer_for({**values, **KEEP_UNSURE, **FLOAT32, **settings}, folder / "run").train()
    return folder / "run"


def test_onnx_agrees_at_any_size_and_names_its_classes(trained, data, tmp_path):
    assert export(trained, tmp_path / "m.onnx") == 0
    picture = Image.fromarray(read_picture(f"{data['DATASETS.TRAIN']}/images/0.png"))
    for size in ((96, 64), (333, 517), (40, 21), (1500, 60)):
        resized = np.array(picture.resize(size))
        assert agreement(tmp_path / "m.onnx", Predictor.from_run(trained, "cpu"), resized) >= 0.999
    notes = onnxruntime.InferenceSession(tmp_path / "m.onnx").get_modelmeta().custom_metadata_map
    assert [c["name"] for c in json.loads(notes["categories"])] == [c["name"] for c in CATEGORIES]
    assert export(trained, tmp_path / "m.onnx") == 1  # it is not overwritten


@pytest.mark.parametrize("kind", ["centers", "mask_decoder", "detr", "eomt", "vit", "deeplab"])
def test_a_memory_is_folded_in(kind, data, tmp_path, capsys):
    run = two_targets(NETWORKS.get(kind, VIT), data, tmp_path)
    assert export(run, tmp_path / "m.onnx") == 1
    assert "give --domain" in capsys.readouterr().err
    assert export(run, tmp_path / "m.onnx", "--domain", "second") == 0
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/2.png")
    assert (
        agreement(tmp_path / "m.onnx", Predictor.from_run(run, "cpu", "second"), picture) >= 0.999
    )


def test_a_graph_that_differs_is_not_written(trained, data, tmp_path, monkeypatch, capsys):
    segments = CentersHead.traced_segments

    def upside_down(*args):
        found = segments(*args)
        return found._replace(ids=found.ids.flip(0))

    monkeypatch.setattr(CentersHead, "traced_segments", upside_down)
    picture = f"{data['DATASETS.TRAIN']}/images/0.png"
    assert export(trained, tmp_path / "m.onnx", "--check-with", picture) == 1
    assert "agrees with this one on only" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("levels", [1, 9])
def test_only_rounding_in_the_resize_is_excused(levels, trained, tmp_path, monkeypatch, capsys):
    image = Predictor.image
    monkeypatch.setattr(Predictor, "image", lambda *args: image(*args).clamp(min=levels) - levels)
    refused = export(trained, tmp_path / "m.onnx")
    assert refused == ("resizes pictures differently" in capsys.readouterr().err) == (levels == 9)


def test_a_missing_extra_is_one_line(trained, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(onnx_file, "find_spec", lambda name: None)
    assert export(trained, tmp_path / "m.onnx") == 1
    assert capsys.readouterr().err.endswith("pip install onnx onnxruntime\n")


def test_slim_weights_predict_the_same(trained, data, tmp_path):
    assert export(trained, tmp_path / "slim.pth") == 0
    assert (tmp_path / "slim.pth").stat().st_size < (trained / "model_final.pth").stat().st_size / 2
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    slim, whole = (
        Predictor.from_run(run).label(picture) for run in (tmp_path / "slim.pth", trained)
    )
    assert len(slim) and torch.equal(slim.ids, whole.ids)


PLAIN = """
import sys, cv2, numpy, torch
vars(torch.jit).setdefault("script", lambda function: function)  # fvcore needs it on torch 2.16
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor
cfg = get_cfg()
cfg.merge_from_file("m.yaml")
cfg.MODEL.DEVICE = "cpu"
numpy.save("stock.npy", DefaultPredictor(cfg)(cv2.imread(sys.argv[1]))["sem_seg"])
assert "unida_d2" not in sys.modules
"""


def test_plain_detectron2_runs_an_adapted_panoptic_fpn(data, tmp_path):
    only_adapters = {"UDA.MEMORY.LOCAL": False, "UDA.MEMORY.POOLED": False}
    run = two_targets({**NETWORKS["panoptic_fpn"], **only_adapters}, data, tmp_path)
    assert export(run, tmp_path / "m.pkl", "--domain", "second") == 0
    file = f"{data['DATASETS.TRAIN']}/images/0.png"
    subprocess.run([sys.executable, "-c", PLAIN, file], cwd=tmp_path, check=True)
    predictor = Predictor.from_run(run, "cpu", "second")
    with predictor.network.use_domain(predictor.domain), torch.no_grad():
        ours = predictor.network.run([predictor.image(read_picture(file))]).pixel_logits()[0][0]
    assert np.allclose(np.load(tmp_path / "stock.npy"), ours, atol=1e-3)
