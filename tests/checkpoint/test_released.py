"""Files that the released commits really wrote: see released/make.py."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from PIL import Image

from tests.helpers import same_state, write_pictures
from unida_d2 import Predictor, Trainer, load_config
from unida_d2.checkpoint import file as checkpoint
from unida_d2.checkpoint.contents import stored_config, stored_network
from unida_d2.cli.main import main
from unida_d2.data.io.images import read_picture


@pytest.fixture(params=[1, 2], ids=lambda version: f"format {version}")
def version(request, tmp_path, monkeypatch):
    with tarfile.open(
        Path(__file__).with_name("released") / f"format_{request.param}.tar.xz"
    ) as tar:
        tar.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    assert torch.load("finished/model_final.pth")["format_version"] == request.param
    return request.param


def train(file, *words):
    return main(["train", "--config-file", file, "MODEL.DEVICE", "cpu", *words])


@pytest.mark.parametrize("run", ["finished/model_final.pth", "stopped/model_0000205.pth"])
def test_it_predicts_as_it_did(run, version):
    stored = checkpoint.read(run)
    cfg = stored_config(stored)
    cfg.MODEL.DEVICE = "cpu"
    if version == 1:  # voting came with format 2's release, and applies to older models too
        cfg.MODEL.UNIDAFORMER.VOTE = False
    predictor = Predictor(cfg, stored_network(run, stored, cfg).eval())
    folder = Path(f"predicted_{Path(run).parent}")
    content = json.loads((folder / "panoptic.json").read_text())
    assert len(content["images"]) == 4
    for image, annotation in zip(content["images"], content["annotations"], strict=True):
        label = predictor.label(read_picture(image["file_name"]))
        ids = np.asarray(Image.open(folder / "panoptic" / annotation["file_name"]))[..., 0]
        assert (label.ids.numpy() == ids).mean() > 0.999
        segments = annotation["segments_info"]
        assert [predictor.classes[n].id for n in label.classes] == [
            s["category_id"] for s in segments
        ]
        assert label.scores().tolist() == pytest.approx([s["score"] for s in segments], abs=1e-3)


@pytest.mark.parametrize("config", ["mine.yaml", "stopped/config.yaml"])
def test_a_stopped_run_ends_where_the_whole_one_did(config, version):
    start = checkpoint.read("stopped/model_0000205.pth")["trainer"]["model"]
    as_it_was = ["MODEL.UNIDAFORMER.VOTE", "False"] * (version == 1)
    assert train(config, "--resume", "OUTPUT_DIR", "stopped", *as_it_was) == 0
    ours, theirs = (
        checkpoint.read(f"{run}/model_final.pth")["trainer"]["model"]
        for run in ("stopped", "finished")
    )
    for part in ("network.", "methods.self_training.teacher.", *["methods.gan."] * (version == 2)):
        keys = [k for k in theirs if k.startswith(part) and theirs[k].is_floating_point()]
        moved, error = (
            torch.cat([(x[k] - theirs[k]).flatten() for k in keys]) for x in (start, ours)
        )
        assert error.norm() < 0.02 * moved.norm()  # processors round differently


@pytest.mark.parametrize("version", [2], indirect=True)
def test_keys_that_it_ignored_stay_ignored_however_often_it_resumes(version):
    stored = torch.load("stopped/model_0000205.pth")
    config = yaml.safe_load(stored["config"])
    config["SOLVER"] |= {"BIAS_LR_FACTOR": 2.0, "REFERENCE_WORLD_SIZE": 2}
    torch.save({**stored, "config": yaml.safe_dump(config)}, "stopped/model_0000205.pth")
    words = "--resume OUTPUT_DIR stopped SOLVER.BIAS_LR_FACTOR 2 SOLVER.REFERENCE_WORLD_SIZE 2"
    states = []
    for _ in range(2):
        assert train("mine.yaml", *words.split(), "SOLVER.CHECKPOINT_PERIOD", "1") == 0
        states.append(checkpoint.read("stopped/model_final.pth")["trainer"]["model"])
        Path("stopped/model_final.pth").unlink()
    assert same_state(*states)


def test_its_config_trains_with_the_schedule_that_it_had(version):
    cfg = load_config("finished/config.yaml", ["OUTPUT_DIR", "again"])
    assert (cfg.SOLVER.LR_SCHEDULER_NAME, cfg.UDA.HMC.CENTROID_IMAGES) == ("StagePolyLR", 2)
    assert [len(stage.steps) for stage in Trainer(cfg).stages] == [200, 4, 4]


def test_it_takes_a_new_target_and_keeps_its_earlier_ones(version):
    write_pictures(Path("snow"))
    later = "MODEL.WEIGHTS finished UDA.TARGETS snow UDA.SOURCE_ITERS 0 SOLVER.MAX_ITER 2"
    assert train("mine.yaml", *later.split(), "UDA.MEMORY.SHARE", "0.2", "OUTPUT_DIR", "more") == 0
    old, new = (checkpoint.read(f"{run}/model_final.pth") for run in ("finished", "more"))
    kept = [
        key for key in old["model"] if not key.startswith(("domains.router", "domains.contents"))
    ]
    assert all(torch.equal(old["model"][key], new["model"][key]) for key in kept)
    if version == 2:
        assert [row["stage"] for row in new["history"]] == ["source", "night", "fog", "snow"]


@pytest.mark.parametrize("version", [2], indirect=True)
def test_a_domain_without_a_fingerprint_is_known_by_its_look(version, capsys):
    again = "MODEL.WEIGHTS finished UDA.TARGETS night UDA.SOURCE_ITERS 0 SOLVER.MAX_ITER 1"
    assert train("mine.yaml", *again.split(), "OUTPUT_DIR", "same") == 0
    shutil.copytree("fog", "night", dirs_exist_ok=True)
    assert train("mine.yaml", *again.split(), "OUTPUT_DIR", "other") == 1
    assert "night holds other pictures" in capsys.readouterr().err


@pytest.mark.parametrize("version", [1], indirect=True)
@pytest.mark.parametrize("command", ["predict finished night", "export finished"])
def test_an_adapted_model_is_not_given_as_the_sources(command, version, capsys):
    assert main([*command.split(), "--domain", "source", "--output", "m.onnx"]) == 1
    assert "adapted in its shared weights" in capsys.readouterr().err
    assert not Path("m.onnx").exists()
