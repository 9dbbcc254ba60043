"""Preparing, listing, loading and scoring labels."""

import contextlib
import io
import json
import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from cityscapesscripts.evaluation import evalPanopticSemanticLabeling as panopticapi
from cityscapesscripts.preparation.createPanopticImgs import convert2panoptic
from PIL import Image

from unida_d2 import PanopticEvaluator
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.builtin.downloads import DownloadedSplit
from unida_d2.data.catalog import labelled_records
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.data.loading.stages import build_stages
from unida_d2.modeling.postprocess import detectron2_outputs

from . import scenes
from .clock import Options, Row, Timing, Work, apart, timed
from .networks import config


def _cityscapes(options: Options, size: scenes.Dimensions, count: int) -> Path:
    """`count` frames, which are links to one. Pictures are never opened in preparing."""
    root = options.folder / f"cityscapes-{size[0]}-{count}"
    if root.exists():
        return root
    pictures, labels = (root / kind / "val/ulm" for kind in ("leftImg8bit", "gtFine"))
    for folder in (pictures, labels):
        folder.mkdir(parents=True)
    if options.truth:
        ids = Image.open(options.truth).resize(size, Image.Resampling.NEAREST)
    else:
        label = scenes.label(options, size, 30)
        values = torch.tensor([c.id for c in CITYSCAPES])[label.classes]
        values = torch.where(values < 24, values, values * 1000 + torch.arange(len(label)))
        ids = Image.fromarray(label.paint(values, 0).numpy().astype(np.uint16))
    ids.save(root / "ids.png")
    for number in range(count):
        (pictures / f"ulm_{number:06d}_000019_leftImg8bit.png").touch()
        (labels / f"ulm_{number:06d}_000019_gtFine_instanceIds.png").symlink_to(root / "ids.png")
    return root


def _new_cache(options: Options) -> None:
    os.environ["UNIDA_D2_CACHE"] = tempfile.mkdtemp(dir=options.folder)


def _our_preparing(options: Options, root: Path) -> Work:
    os.sched_setaffinity(0, list(os.sched_getaffinity(0))[-options.threads :])

    def prepare() -> None:
        _new_cache(options)
        DownloadedSplit("cityscapes_val", root).load()

    return prepare


def _their_preparing(options: Options, root: Path) -> Work:
    def prepare() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            output = tempfile.mkdtemp(dir=options.folder)
            convert2panoptic(str(root / "gtFine"), output, setNames=["val"])

    return prepare


def preparing(options: Options) -> Iterator[Row]:
    """Preparing Cityscapes labels of 2048x1024"""
    root = _cityscapes(options, (2048, 1024), 10)
    sides = {"ours": _our_preparing, "cityscapesscripts": _their_preparing}
    yield Row("10 labels", {name: apart(make, options, root) for name, make in sides.items()})
    root = _cityscapes(options, (2048, 1024), 100)
    yield Row("100 labels", {"ours": apart(_our_preparing, replace(options, repeats=1), root)})


def listing(options: Options) -> Iterator[Row]:
    """Listing a prepared set, which includes seeing that no file has changed"""
    for count in (2_500, 25_000):
        _new_cache(options)
        split = DownloadedSplit("cityscapes_val", _cityscapes(options, (128, 64), count))
        index = Path(split.load()[1]["panoptic_json"])
        works: dict[str, Work] = {
            "ours": split.load,
            "json.loads of its index": lambda index=index: json.loads(index.read_bytes()),  # type: ignore[misc]
        }
        yield Row(f"{count} images", {name: timed(work, options) for name, work in works.items()})


def _scoring_row(options: Options, size: scenes.Dimensions, segments: int) -> Row:
    name = scenes.dataset(options, size, segments)
    (record,), evaluator = labelled_records(name), PanopticEvaluator(name)
    predicted = scenes.label(options, size, segments).warp(lambda ids: ids.roll(3, 1))
    output = detectron2_outputs(predicted, CITYSCAPES, ())
    content = json.loads(Path(name, "panoptic.json").read_text())
    categories, folder = {c["id"]: c for c in content["categories"]}, Path(name, "predicted")
    folder.mkdir(exist_ok=True)

    def stock() -> object:
        """What `COCOPanopticEvaluator` does, with cityscapesscripts' copy of panopticapi."""
        ids, found = output["panoptic_seg"][0].numpy(), output["panoptic_seg"][1]
        colours = np.stack([ids % 256, ids // 256 % 256, ids // 65536], -1).astype(np.uint8)
        Image.fromarray(colours).save(folder / "0.png")
        info = [{**s, "category_id": CITYSCAPES[s["category_id"]].id} for s in found]
        pair = (
            content["annotations"][0],
            {"image_id": "0", "file_name": "0.png", "segments_info": info},
        )
        with contextlib.redirect_stdout(io.StringIO()):
            return panopticapi.pq_compute_single_core(
                0, [pair], f"{name}/panoptic", folder, categories
            )

    ours = timed(lambda: evaluator.process([record], [output]), options)
    return Row(
        scenes.title(size, segments), {"ours": ours, "stock evaluator": timed(stock, options)}
    )


def scoring(options: Options) -> Iterator[Row]:
    """Scoring one prediction. Ours gives mIoU too"""
    return (_scoring_row(options, size, n) for size in options.sizes for n in scenes.SEGMENTS)


def _loading_row(options: Options, size: scenes.Dimensions) -> Row:
    settings = {
        "DATASETS.TRAIN": scenes.dataset(options, size, 30),
        "INPUT.CROP.ENABLED": True,
        "INPUT.CROP.SIZE": (512, 1024),
        "INPUT.MIN_SIZE_TRAIN": (size[1] // 2, size[1] * 5 // 4),
        "SOLVER.IMS_PER_BATCH": 8,
    }
    cfg = config("base.yaml", options, size, settings)
    batches = iter(TrainLoader(cfg, build_stages(cfg)))
    timing: Timing = timed(lambda: next(batches), options, per=8)
    return Row(
        scenes.title(size), {"ours": timing}, {"a second per core": f"{1000 / timing.median:.0f}"}
    )


def loading(options: Options) -> Iterator[Row]:
    """Reading one labelled JPEG into a training crop of up to 1024x512"""
    return (_loading_row(options, size) for size in options.sizes)
