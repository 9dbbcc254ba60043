"""A model's calibration, and where it is stored."""

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..checkpoint.migrate import Checkpoint
from ..utils.errors import UserError
from ..utils.files import write_text
from .formula import Formula

logger = logging.getLogger(__name__)

# A checkpoint has its calibrations in the state of this hook, or at its top level once exported.
_HOOK = "EstimateHook"
_VERSION = 1  # raise it when signals change their meaning: stored calibrations are then ignored


@dataclass(frozen=True)
class Calibration:
    """How one model's signals relate to its PQ on the source. It holds no picture."""

    weights: str  # the model's `weights_digest`
    memory: str | None  # the domain whose memory the model used
    classes: list[str]
    frequencies: list[float]  # the share of source pictures that have each class
    source_quality: float  # PQ on the unchanged pictures, from 0 to 1
    formula: Formula
    encoder: str | None  # the name of the frozen features
    classifier: list[list[float]] | None  # the frozen classifier's weights

    def to_dict(self) -> dict[str, Any]:
        return {"version": _VERSION, **asdict(self)}


def from_dicts(stored: Sequence[Mapping[str, Any]]) -> list[Calibration]:
    """The inverse of `Calibration.to_dict`. Those of another version are left out."""
    return [
        Calibration(**{**values, "formula": Formula(**values["formula"])})
        for values in map(dict, stored)
        if values.pop("version") == _VERSION
    ]


def weights_digest(state: Mapping[str, Tensor]) -> str:
    """Return a hash of a network's weights. The router that chooses a memory plays no part."""
    total = hashlib.blake2b(digest_size=12)
    for name in sorted(state):
        if not name.startswith(("domains.router", "domains.contents")):
            total.update(state[name].detach().cpu().flatten().view(torch.uint8).numpy().data)
    return total.hexdigest()


def stored_calibrations(file: str | Path, checkpoint: Checkpoint) -> list[Calibration]:
    """Return those in a checkpoint, and then those beside it that were made for its weights."""
    state = checkpoint.get("trainer", {}).get("hooks", {}).get(_HOOK, checkpoint)
    beside = _read(file)
    digest = beside and weights_digest(checkpoint["model"])
    return from_dicts(state.get("calibrations", ())) + [x for x in beside if x.weights == digest]


def exported_calibrations(file: str | Path, checkpoint: Checkpoint) -> Checkpoint:
    """Return the entry that keeps a checkpoint's calibrations in a copy without the trainer."""
    found = stored_calibrations(file, checkpoint)
    return {"calibrations": [x.to_dict() for x in found]} if found else {}


def store_beside(file: str | Path, calibration: Calibration) -> None:
    """Keep a calibration next to its checkpoint, if that folder can be written to."""
    same_model = (x for x in _read(file) if x.weights == calibration.weights)
    kept = [x for x in same_model if x.memory != calibration.memory]
    try:
        write_text(_beside(file), json.dumps([x.to_dict() for x in (*kept, calibration)]))
    except UserError as problem:
        logger.info("The calibration will be made again next time: %s", problem)


def _beside(file: str | Path) -> Path:
    return Path(file).with_suffix(".calibration.json")


def _read(file: str | Path) -> list[Calibration]:
    """A missing or damaged file gives none, since a calibration can be made again."""
    with suppress(OSError, ValueError, TypeError, KeyError):
        return from_dicts(json.loads(_beside(file).read_bytes()))
    return []
