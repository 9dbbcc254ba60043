"""What a run takes from the checkpoint that it resumes, or from the model that it starts from."""

import secrets
from pathlib import Path

import yaml
from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import file as checkpoint
from ..checkpoint.file import Checkpoint
from ..checkpoint.weights import TIMM, read_weights
from ..config.load import flatten
from ..continual.policy import settle_memory
from ..evaluation.forgetting import History
from ..structures import Classes
from ..utils.errors import UserError


def settle(cfg: CfgNode, resumed: Checkpoint | None) -> tuple[CfgNode, History]:
    """A copy of `cfg` with nothing left open, and the scores of the start model's past stages."""
    cfg = cfg.clone()
    history: History = []
    cfg.defrost()
    if resumed:
        stored = checkpoint.stored_config(resumed)
        cfg.SEED = stored.SEED if cfg.SEED < 0 else cfg.SEED
        if cfg.UDA.MEMORY.KIND == "auto":
            cfg.UDA.MEMORY.KIND = stored.UDA.MEMORY.KIND
        if cfg.UDA.SOURCE_ITERS < 0 and stored.UDA.SOURCE_ITERS == 0:
            cfg.UDA.SOURCE_ITERS = 0
        return cfg, history
    weights, targets = cfg.MODEL.WEIGHTS, {}
    if weights and not weights.startswith(TIMM) and "history" in (start := read_weights(weights)):
        targets, history = checkpoint.stored_targets(start), start["history"]
    settle_memory(cfg, targets)
    if cfg.SEED < 0:
        cfg.SEED = comm.all_gather(secrets.randbits(31))[0]
    return cfg, history


def check_resumable(file: Path, stored: Checkpoint, cfg: CfgNode, classes: Classes) -> None:
    """A stage's start is not repeated, so a resumed run must keep the stages that it has begun."""
    advice = "start a new run with this file as MODEL.WEIGHTS"
    if "training" not in stored:
        raise UserError(f"{file}: it holds only weights; {advice}")
    if not checkpoint.stored_classes(stored).same_as(classes):
        raise UserError(f"{file}: it was trained on other classes than DATASETS.TRAIN's; {advice}")
    old, new = dict(flatten(checkpoint.stored_config(stored))), dict(flatten(cfg))
    keys = ["UDA.TARGETS", "UDA.SOLVER.OPTIMIZER"]
    if cfg.UDA.TARGETS:
        keys += ["UDA.METHODS", "UDA.HMC.STAGES", "UDA.SOURCE_ITERS", "UDA.SOURCE_SHARE"]
        keys.append("UDA.MEMORY.KIND")
        if cfg.UDA.SOURCE_ITERS < 0 or len(cfg.UDA.TARGETS) > 1:
            keys.append("SOLVER.MAX_ITER")
    for key in keys:
        if yaml.safe_dump(old[key]) != yaml.safe_dump(new[key]):
            raise UserError(f"{file}: cannot resume with another {key} than {old[key]}; {advice}")
