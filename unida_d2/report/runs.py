"""Reads what a run has written so far."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ..evaluation import forgetting
from ..utils.errors import UserError, as_user_error
from . import estimates, examples

Curve = dict[int, float]  # by step


@dataclass(frozen=True)
class Run:
    name: str
    config: dict[str, Any]
    before: dict[str, Any]  # as results.json
    after: dict[str, Any]
    curves: dict[str, Curve]
    history: forgetting.History
    examples: list[examples.Examples]
    colours: dict[str, list[int]]  # by class
    finished: bool
    estimates: list[estimates.StageEstimate]

    @property
    def steps_done(self) -> int:
        return max(self.curves.get("total_loss", {}), default=-1) + 1


def read_run(folder: Path, name: str) -> Run:
    config = folder / "config.yaml"
    if not config.is_file():
        raise UserError(f"{folder}: not a run's folder; it has no config.yaml")
    with as_user_error(config, OSError, yaml.YAMLError):
        settings = yaml.load(config.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    if not isinstance(settings, dict) or "UDA" not in settings:
        raise UserError(f"{config}: not the config of a unida_d2 run")
    stages = sorted(folder.glob("results_target*.json"), key=lambda path: (len(path.name), path))
    with as_user_error(folder / examples.FOLDER, OSError, ValueError, KeyError):
        pictures = examples.read(folder)
    return Run(
        name,
        settings,
        _json(folder / "results_source.json"),
        _json(folder / "results.json") or (_json(stages[-1]) if stages else {}),
        _curves(folder / "metrics.json"),
        _json(folder / forgetting.FILE).get("stages", []),
        pictures,
        {c["name"]: c["color"] for c in _json(folder / "classes.json").get("categories", [])},
        (folder / "model_final.pth").is_file(),
        estimates.read(folder),
    )


def _json(path: Path) -> dict[str, Any]:
    with as_user_error(path, OSError, ValueError, TypeError):
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}


def _curves(path: Path) -> dict[str, Curve]:
    """Read metrics.json. Of a repeated step the later line counts, and a cut line is skipped."""
    curves: dict[str, Curve] = defaultdict(dict)
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, KeyError):
            values = json.loads(line)
            step = values.pop("iteration")
            for key, value in values.items():
                curves[key][step] = value
    return dict(curves)
