"""A run's `OUTPUT_DIR`: which checkpoints it holds, and who may write to it."""

import logging
import os
import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import IO

from detectron2.utils.file_io import PathManager

from ..utils.compat import quiet_iopath
from ..utils.errors import UserError, as_user_error
from ..utils.files import PARTIAL_FILES, write_text
from . import file as checkpoint
from .file import Checkpoint

logger = logging.getLogger(__name__)

FINAL = "model_final.pth"
HEALTHY = "model_healthy.pth"
LAST = "last_checkpoint"  # holds the newest checkpoint's name, as in Detectron2
_NAME = re.compile(r"model_(\d+|source|target\d+|healthy|final)\.pth")


def checkpoints(folder: Path) -> list[Path]:
    """The last one first, then from new to old."""
    files = [path for path in folder.glob("model_*.pth") if _NAME.fullmatch(path.name)]
    files.sort(key=lambda path: (path.stat().st_mtime_ns, path.name), reverse=True)
    last = folder / ((folder / LAST).read_text().strip() if (folder / LAST).is_file() else FINAL)
    return list(dict.fromkeys([last] * last.is_file() + files))


def read_newest(folder: Path) -> tuple[Path, Checkpoint] | None:
    """The newest checkpoint that is whole, if there are any."""
    damaged: list[UserError] = []
    for file in checkpoints(folder):
        try:
            stored = checkpoint.read(file)
        except checkpoint.Damaged as error:
            damaged.append(error)
            continue
        for problem in damaged:
            logger.warning("%s; falling back to %s", problem, file.name)
        return file, stored
    if damaged:
        raise UserError(f"{damaged[0]}; there is no earlier one to fall back to")
    return None


def find(run: str | Path) -> str:
    """The file that a RUN or `MODEL.WEIGHTS` stands for: a run's folder, a file or an address."""
    with as_user_error(run, OSError, AssertionError), quiet_iopath():
        path: Path | None = Path(PathManager.get_local_path(os.path.expanduser(run)))
    if path and path.is_dir():
        path = next(iter(checkpoints(path)), None)
    if path is None or not path.is_file():
        raise UserError(f"{run}: no such checkpoint, or folder with one")
    return str(path)


def add(folder: Path, name: str, content: Checkpoint, keep: int) -> None:
    """Save, and then delete all but the `keep` last periodic checkpoints. 0 keeps them all."""
    checkpoint.save(folder / name, content)
    write_text(folder / LAST, name)
    steps = {path: path.stem.removeprefix("model_") for path in checkpoints(folder)}
    done = content["training"]["steps_done"]
    periodic = sorted((int(s), p) for p, s in steps.items() if s.isdigit() and int(s) < done)
    for _, path in periodic[:-keep] if keep else ():
        path.unlink()


def check_unused(folder: Path) -> None:
    if checkpoints(folder):
        raise UserError(f"{folder} already holds a run: pass --resume, or set another OUTPUT_DIR")


def claim(folder: Path) -> IO[str]:
    """Keep other processes out until the returned file is closed, or this process ends."""
    with as_user_error(f"OUTPUT_DIR {folder}", OSError):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / ".lock").open("w")
    if sys.platform != "win32":
        import fcntl

        # Not flock, which loader workers would inherit and hold after a kill.
        with suppress(OSError):  # some cluster file systems have no locks
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                lock.close()
                raise UserError(f"{folder} is in use by a run that is still going") from None
    for leftover in folder.glob(PARTIAL_FILES):  # of a run that was killed while it saved
        leftover.unlink()
    return lock
