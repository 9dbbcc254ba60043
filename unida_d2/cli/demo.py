"""`unida-d2 demo`: the whole job on generated streets, with no download."""

import json
import re
from argparse import Namespace
from pathlib import Path

import numpy as np
from detectron2.config import CfgNode
from PIL import Image, ImageDraw

from ..config import apply_overrides, check_values, load_config
from ..data.builtin import toy_streets
from ..data.catalog import labelled_records
from ..data.io.overlay import overlay
from ..data.pairs import read_pair
from ..evaluation.forgetting import format_score
from ..inference.predictor import Predictor
from ..utils.errors import UserError
from .train import train

_MARK = ".unida-d2-demo"  # marks a folder that the demo made
_SPLITS = {"day_train": 400, "day_val": 50, "dusk_train": 200, "dusk_val": 100}
_SPLIT_FOLDERS = f"data/({'|'.join(_SPLITS)})/"
_OWN_FILES = re.compile(
    rf"{_SPLIT_FOLDERS}((images/|panoptic/)?\d{{4}}\.png|panoptic\.json)|before_after\.png"
    r"|run/(model_(\d+|source|healthy|final|(before|adapted)_target1)\.pth|last_checkpoint|config\.yaml|report\.html"
    r"|model_\w+\.calibration\.json"
    r"|(classes|estimates|metrics|results(_source|_stages|_eval)?)\.json|log\.txt|events\.out\..*"
    r"|examples/\d+/(index\.json|\d+-\w+\.jpg))"
)


def run(args: Namespace) -> None:
    folder: Path = args.output
    data, run_folder = folder / "data", folder / "run"
    cfg = load_config("demo.yaml")
    cfg.DATASETS.TRAIN, cfg.UDA.TARGETS = (str(data / "day_train"),), (str(data / "dusk_train"),)
    cfg.DATASETS.TEST = (str(data / "day_val"), str(data / "dusk_val"))
    apply_overrides(cfg, args.opts)
    check_values(cfg)
    cfg.OUTPUT_DIR = str(run_folder)
    if (folder / _MARK).exists():
        _remove_earlier_demo(folder)
    elif folder.exists() and any(folder.iterdir()):
        raise UserError(f"{folder} holds files that the demo did not make; give another --output")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _MARK).touch()
    _demo(cfg, folder)


def _remove_earlier_demo(folder: Path) -> None:
    """Delete the files that an earlier demo wrote, and no others."""
    files = [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]
    for name in files:
        if not _OWN_FILES.fullmatch(name) and re.match(_SPLIT_FOLDERS, name):
            raise UserError(
                f"{folder / name} would join the demo's data; move it, or give --output"
            )
    for name in filter(_OWN_FILES.fullmatch, files):
        (folder / name).unlink()
    for path in sorted((folder / "run").rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()


def _demo(cfg: CfgNode, folder: Path) -> None:
    data, run_folder = folder / "data", folder / "run"
    print(f"Drawing toy streets in {data}: labelled by day, unlabelled in a hazy dusk")
    for seed, (split, count) in enumerate(_SPLITS.items()):
        dusk = split.startswith("dusk")
        toy_streets.write(data / split, count, seed, dusk=dusk, labelled=split != "dusk_train")
    after = train(cfg)

    before = json.loads((run_folder / "results_source.json").read_text())
    print()
    for name in cfg.DATASETS.TEST:
        old, new = (format_score(r[name]["panoptic_seg"]["PQ"]) for r in (before, after))
        print(f"PQ on {Path(name).name}: {old} before adaptation, {new} after")
    _compare(run_folder, cfg.DATASETS.TEST[-1]).save(folder / "before_after.png")
    print(f"Pictures: {folder / 'before_after.png'}\nReport: {run_folder / 'report.html'}")


def _compare(run_folder: Path, dataset: str, count: int = 5) -> Image.Image:
    """Draw one row per picture: the picture, the two models' predictions, and the truth."""
    predictors = [Predictor.from_run(run) for run in (run_folder / "model_source.pth", run_folder)]
    rows = []
    for picture, truth in map(read_pair, labelled_records(dataset)[:count]):
        labels = [*(predictor.label(picture).to("cpu") for predictor in predictors), truth]
        cells = [picture, *(np.asarray(overlay(picture, x, predictors[0].classes)) for x in labels)]
        rows.append(
            np.hstack([np.pad(c, ((0, 2), (0, 2), (0, 0)), constant_values=255) for c in cells])
        )
    sheet = Image.fromarray(np.pad(np.vstack(rows), ((16, 0), (0, 0), (0, 0)), constant_values=255))
    for column, title in enumerate(("target picture", "source only", "adapted", "truth")):
        ImageDraw.Draw(sheet).text((column * sheet.width // 4 + 2, 2), title, "black")
    return sheet
