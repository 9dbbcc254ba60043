"""Brings checkpoints of earlier formats to the present one, in memory."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from detectron2.config import CfgNode

from ..config import flatten
from ..config.migrate import migrate_run_config
from ..config.values import insert

FORMAT_VERSION = 3
Checkpoint = dict[str, Any]


def migrate(checkpoint: Checkpoint, folder: Path) -> None:
    """`folder` is where the file lies."""
    if checkpoint["format_version"] == 1:
        _from_format_1(checkpoint)
    if checkpoint["format_version"] == 2:
        _from_format_2(checkpoint, folder)


def config_before_migration(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the flat config as an earlier release wrote it, if the run began with one."""
    return dict(checkpoint.get("trainer", {}).get("config_before_migration", {}))


def _from_format_1(checkpoint: Checkpoint) -> None:
    """Format 1 had no domains, and kept no scores."""
    checkpoint.update(format_version=2, domains=[], history=[])


def _from_format_2(checkpoint: Checkpoint, folder: Path) -> None:
    """Format 2 had "training" in place of "iteration" and "trainer", and no fingerprints."""
    written, cfg = flatten(yaml.safe_load(checkpoint["config"])), CfgNode()
    for key, value in migrate_run_config(written).items():
        insert(cfg, key, value)
    cfg.UDA.CLASSES = checkpoint["classes"]
    adapted = checkpoint["domains"] or checkpoint["model_name"].startswith("teacher")
    met = [name for name in cfg.UDA.TARGETS if name in checkpoint["domains"]] or cfg.UDA.TARGETS
    stage = met[-1] if adapted and met else "source"
    checkpoint.update(format_version=3, config=cfg.dump(), stage=stage, fingerprints={})
    if (training := checkpoint.pop("training", None)) is None:
        return
    checkpoint["iteration"] = iteration = training.pop("steps_done") - 1
    model, peaks = training.pop("learner"), training.pop("health", {})
    model.pop("methods.crst.steps", None)
    checkpoint["trainer"] = {
        **training,  # the optimisers
        "iteration": iteration,
        "model": model,
        "domains": checkpoint["domains"],
        "hooks": {"CollapseHook": {"peaks": peaks}} if peaks else {},
        "history": checkpoint["history"],
        "config_before_migration": written,
    }
    # A final checkpoint was saved before its stage was scored, so that row is beside it.
    with suppress(OSError, ValueError, KeyError, TypeError):
        rows = json.loads((folder / "results_stages.json").read_bytes())["stages"]
        if iteration + 1 == cfg.SOLVER.MAX_ITER and rows[:-1] == checkpoint["history"]:
            checkpoint["history"] = rows
