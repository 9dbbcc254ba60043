"""Makes `OUTPUT_DIR` this run's own, without overwriting or mixing in anything that is there."""

import json
import logging
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

import yaml

from ..utils.errors import UserError, as_user_error
from ..utils.files import PARTIAL_FILES
from .run_folder import CONFIG, LAST, checkpoints

logger = logging.getLogger(__name__)

LOCK = ".lock"  # it stays after a run, and so marks a run's folder
# What a run replaces, appends to, or reads for its report. It only appends to its log.
_RUN_FILES = (
    CONFIG,
    LAST,
    "classes.json",
    "estimates.json",
    "metrics.json",
    "report.html",
    "examples",
    "results.json",
    "results_source.json",
    "results_stages.json",
    "results_target[0-9]*.json",
)
_MOVED_TOO = ("results_eval.json", "events.out.tfevents.*")


def check_unused(folder: Path) -> None:
    """Refuse a folder that holds checkpoints, or files of the user's that a run would replace."""
    if checkpoints(folder):
        raise UserError(f"{folder} already holds a run: pass --resume, or set another OUTPUT_DIR")
    for path in _matching(folder, _RUN_FILES):
        if not is_generated(path):
            raise UserError(
                f"{path} would be replaced, and no run wrote it: move it, or set another OUTPUT_DIR"
            )


def is_generated(path: Path) -> bool:
    """Return whether this package, or Detectron2's `default_setup`, wrote a run's file."""
    if path.name != CONFIG:
        return (path.parent / LOCK).exists() or holds_results(path)
    with suppress(OSError, ValueError, AttributeError, yaml.YAMLError):
        text = path.read_text(encoding="utf-8")
        values = yaml.safe_load(text)
        return {"UDA", "GLOBAL"} <= values.keys() and yaml.safe_dump(values) == text
    return False


def holds_results(path: Path) -> bool:
    """Return whether a file holds scores that this package wrote."""
    with suppress(OSError, ValueError, TypeError, AttributeError):
        results = json.loads(path.read_bytes()).values()
        return bool(results) and all("model" in tasks.get("scored", ()) for tasks in results)
    return False


def claim(folder: Path) -> IO[str]:
    """Keep other processes out until the returned file is closed, or this process ends.

    If an earlier run left files but no checkpoint, they are moved into a subfolder.
    """
    fresh = not checkpoints(folder)
    if fresh:
        check_unused(folder)
    with as_user_error(f"OUTPUT_DIR {folder}", OSError):
        folder.mkdir(parents=True, exist_ok=True)
        was_a_run = (folder / LOCK).exists()
        lock = _lock(folder)
        for leftover in folder.glob(PARTIAL_FILES):  # of a run that was killed while it saved
            leftover.unlink()
        if fresh:
            _move_aside(folder, _RUN_FILES + _MOVED_TOO if was_a_run else ("results.json",))
    return lock


def _lock(folder: Path) -> IO[str]:
    lock = (folder / LOCK).open("w")
    if sys.platform != "win32":
        import fcntl

        # Not flock, which loader workers would inherit and hold after a kill.
        with suppress(OSError):  # some cluster file systems have no locks
            try:
                fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except (BlockingIOError, PermissionError):
                lock.close()
                raise UserError(f"{folder} is in use by a run that is still going") from None
    return lock


def _move_aside(folder: Path, patterns: tuple[str, ...]) -> None:
    if paths := _matching(folder, patterns):
        aside = next(p for n in count(1) if not (p := folder / f"earlier_run_{n}").exists())
        aside.mkdir()
        for path in paths:
            path.rename(aside / path.name)
        logger.info("The files of an earlier run are now in %s", aside)


def _matching(folder: Path, patterns: tuple[str, ...]) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern))]
