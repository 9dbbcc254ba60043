"""A run's `OUTPUT_DIR`: its checkpoints, and which of them is its model."""

import logging
import os
import re
from pathlib import Path

from detectron2.utils.file_io import PathManager

from ..utils.compat import quiet_iopath
from ..utils.errors import UserError, as_user_error, log_once
from ..utils.files import write_text
from . import file as checkpoint_file
from .contents import stored_config
from .migrate import Checkpoint

logger = logging.getLogger(__name__)

CONFIG = "config.yaml"
FINAL = "model_final.pth"
HEALTHY = "model_healthy.pth"
# These take a target's number. They hold only a model, so no run resumes from them.
BEFORE_TARGET = "model_before_target{}.pth"  # kept while the run lasts, to go back to
ADAPTED = "model_adapted_target{}.pth"  # the model that was judged to be worse
LAST = "last_checkpoint"  # holds the newest checkpoint's name, as in Detectron2
_NAME = re.compile(r"model_(\d+|source|target\d+|healthy|final)\.pth")


def checkpoints(folder: Path) -> list[Path]:
    """Return the one that `LAST` names, and then the others from new to old."""
    files = [path for path in folder.glob("model_*.pth") if _NAME.fullmatch(path.name)]
    files.sort(key=lambda path: (path.stat().st_mtime_ns, path.name), reverse=True)
    last = folder / ((folder / LAST).read_text().strip() if (folder / LAST).is_file() else FINAL)
    return list(dict.fromkeys([last] * last.is_file() + files))


def read_newest(folder: Path) -> tuple[Path, Checkpoint] | None:
    """Return the newest undamaged checkpoint, or None if the folder has no checkpoints."""
    damaged: list[UserError] = []
    for file in checkpoints(folder):
        try:
            stored = checkpoint_file.read(file)
        except checkpoint_file.DamagedCheckpoint as error:
            damaged.append(error)
            continue
        for problem in damaged:
            logger.warning("%s; falling back to %s", problem, file.name)
        return file, stored
    if damaged:
        raise UserError(f"{damaged[0]}; there is no earlier one to fall back to")
    return None


def find(run: str | Path) -> str:
    """Return the checkpoint file for a run's folder, a file or an address."""
    with as_user_error(run, OSError, AssertionError), quiet_iopath():
        path: Path | None = Path(PathManager.get_local_path(os.path.expanduser(run)))
    if path and path.is_dir():
        path = next(iter(checkpoints(path)), None)
    if path is None or not path.is_file():
        raise UserError(f"{run}: no such checkpoint, or folder with one")
    return str(path)


def read_model(run: str | Path) -> tuple[str, Checkpoint]:
    """Find and read the model of a RUN."""
    file = find(run)
    stored = checkpoint_file.read(file)
    warn_if_unfinished(run, stored)
    return file, stored


def warn_if_unfinished(run: str | Path, stored: Checkpoint) -> None:
    """Warn if a folder stands for a model that its run had not finished training."""
    if not Path(run).expanduser().is_dir() or "format_version" not in stored:
        return
    total = stored_config(stored).SOLVER.MAX_ITER
    if "trainer" in stored and (done := steps_done(stored)) < total:
        stage = stored["stage"]
        doing = "training on the source" if stage == "source" else f"adapting to {stage}"
        log_once(
            f"{run} is unfinished: its model is from step {done} of {total}, while {doing}. "
            "To finish it, train with --resume",
            logging.WARNING,
        )


def add(folder: Path, name: str, content: Checkpoint, keep: int) -> None:
    """Save, and then delete all but the `keep` last periodic checkpoints. 0 keeps them all."""
    checkpoint_file.save(folder / name, content)
    write_text(folder / LAST, name)
    steps = {path: path.stem.removeprefix("model_") for path in checkpoints(folder)}
    done = steps_done(content)
    periodic = sorted((int(s), p) for p, s in steps.items() if s.isdigit() and int(s) < done)
    for _, path in periodic[:-keep] if keep else ():
        path.unlink()


def steps_done(stored: Checkpoint) -> int:
    return int(stored["trainer"]["iteration"]) + 1
