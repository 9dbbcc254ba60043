"""Logging for one command: our messages on the console, and everything in a file."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tqdm import tqdm

from ..utils.compat import quiet_iopath


class _Console(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            tqdm.write(f"warning: {record.getMessage()}", file=sys.stderr)
        else:
            tqdm.write(record.getMessage())


@contextmanager
def _attached(name: str, handler: logging.Handler) -> Iterator[None]:
    logger = logging.getLogger(name)
    level = logger.level
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        handler.close()


@contextmanager
def log_to_console(enabled: bool = True) -> Iterator[None]:
    with (
        _attached("unida_d2", _Console(logging.INFO if enabled else logging.WARNING)),
        quiet_iopath(),
    ):
        yield


@contextmanager
def log_to_file(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8", errors="backslashreplace")
    handler.setFormatter(logging.Formatter("[%(asctime)s] %(name)s %(levelname)s: %(message)s"))
    with ExitStack() as stack:
        for name in ("unida_d2", "detectron2", "fvcore"):
            stack.enter_context(_attached(name, handler))
        yield
