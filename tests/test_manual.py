"""Runs the manual's commands and examples, as written, on tiny data and with a tiny model."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.data.datasets import register_coco_panoptic_separated
from detectron2.modeling import build_model
from PIL import Image

import unida_d2
from tests.helpers import (
    CLASSES,
    NETWORKS,
    TINY_FPN,
    street,
    tiny_config,
    words,
    write_dataset,
    write_pictures,
)
from unida_d2 import load_config
from unida_d2.cli.main import build_parser, main
from unida_d2.data.io.video import VideoWriter
from unida_d2.modeling.wrappers.panoptic_fpn import with_class_counts

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "datasets/README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(text):
    """The arguments of each of our commands."""
    for line in text.replace("\\\n", " ").splitlines():
        given = shlex.split(line, comments=True)
        if "train_net.py" in given:
            yield ["train", *given[given.index("train_net.py") + 1 :]]
        elif given[:1] == ["unida-d2"]:
            yield given[1:]


def follow(page, settings=None):
    """Returns what the Python examples defined."""
    names = {}
    for kind, text in blocks(ROOT / page):
        if kind in ("python", "yaml") and text.startswith("# "):
            Path(text.split()[1]).write_text(text)
        elif kind == "python":
            exec(text, names)
        for arguments in commands(text) if kind == "sh" else ():
            tiny = words({"UDA.MEMORY.SHARE": 0.2, **(settings or {})})
            assert main(arguments + tiny * (arguments[0] == "train")) == 0, arguments
    return names


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset(Path("data/day"), [street()])
    for seed, name in enumerate(("night", "fog", "snow")):
        write_pictures(Path("data", name), seed=10 * seed)
    Image.open("data/day/images/0.png").save("street.jpg")
    picture = np.array(Image.open("street.jpg"))
    video = VideoWriter(Path("drive.mp4"), 10, picture)
    video.add(picture)
    video.close()


def test_the_readme_and_the_guides(project):
    for page in ("README.md", "docs/data.md", "docs/continual.md"):
        follow(page)
    for page in ("docs/picking.md", "docs/few_labels.md"):
        follow(page)
    names = follow("docs/using.md")
    assert names["segments"].shape == (480, 640) and "instances" in names["outputs"]
    made = ("predictions/panoptic.json", "model.onnx", "told/overlays/0.jpg", "out/instances.json")
    assert all(Path(file).is_file() for file in (*made, "run/report.html", "report.html"))


def test_the_guide_to_extending(project, monkeypatch):
    monkeypatch.setattr(unida_d2, "load_config", lambda file, own: load_config(file, words() + own))
    Path("cells").mkdir()
    shutil.copy("data/day/images/0.png", "cells")
    np.save("cells/0.npy", street().ids.numpy() // 2)
    trainer = follow("docs/extending.md")["trainer"]
    assert isinstance(trainer.optimizer, torch.optim.Adam)
    assert trainer.storage.history("adapting").latest() == 1
    assert "loss_dice_target" in Path("teacher_run/metrics.json").read_text()
    assert "loss_entropy" in Path("entropy_run/metrics.json").read_text()
    assert all(
        Path(x).is_file() for x in ("plain_run/model_final.pth", "own_predictions/panoptic.json")
    )


def test_the_panoptic_fpn_guide(project):
    Image.fromarray(street().paint(torch.tensor([1, 2, 0]), 255).byte().numpy()).save("stuff.png")
    paths = "data/day/images", "data/day/panoptic", "data/day/panoptic.json", "unread", "unread"
    register_coco_panoptic_separated("own", {}, *paths)
    for name in ("own_separated", "own_stuffonly"):
        DatasetCatalog.remove(name)
    car = {"bbox": [4, 21, 24, 42], "bbox_mode": 0, "category_id": 0}
    car["segmentation"] = [[4, 21, 24, 21, 24, 42, 4, 42]]
    record = {"file_name": "street.jpg", "sem_seg_file_name": "stuff.png", "annotations": [car]}
    DatasetCatalog.register("own_separated", lambda: [{**record, "height": 64, "width": 96}])
    settings = {"DATASETS.TRAIN": "own_separated", "DATASETS.TEST": (), "OUTPUT_DIR": "own_run"}
    cfg = with_class_counts(tiny_config({**NETWORKS["panoptic_fpn"], **settings}), CLASSES)
    cfg.SOLVER.STEPS, cfg.SOLVER.WARMUP_ITERS = (), 0
    Path("my_panoptic_fpn.yaml").write_text(cfg.dump())
    torch.save({"model": build_model(cfg).state_dict()}, "my_panoptic_fpn.pth")
    try:
        trainer = follow(
            "docs/panoptic_fpn.md", {**TINY_FPN, "MODEL.WEIGHTS": "my_panoptic_fpn.pth"}
        )["trainer"]
        assert Path("adapted.yaml").is_file()
        assert trainer.storage.history("loss_sem_seg_target").latest() > 0
        resumed = type(trainer)(trainer.cfg)
        resumed.resume_or_load()
        centroids = [each.hmc.method.calibrator.centroids.means for each in (trainer, resumed)]
        assert centroids[0].any() and torch.equal(*centroids)
    finally:
        DatasetCatalog.remove("own_separated")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_commands_and_keys_exist(page):
    text = page.read_text()
    for link in re.findall(r"]\((?!http)([^)#]+)", text):
        assert (page.parent / link).exists(), link
    for arguments in (c for kind, code in blocks(page) if kind == "sh" for c in commands(code)):
        build_parser().parse_args(arguments)
    for path in re.findall(r"`((?:\w+/)+\w+\.py)`", text):
        assert (ROOT / path).exists() or (ROOT / "unida_d2" / path).exists(), path
    cfg = load_config("small.yaml")
    cfg.UDA.ENTROPY_WEIGHT = 0.0  # the guide to extending adds it
    for key in re.findall(r"\bUDA\.[A-Z_.]*[A-Z]", text):
        node = cfg
        for part in key.split("."):
            assert part in node, key
            node = node[part]
