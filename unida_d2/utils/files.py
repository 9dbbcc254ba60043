"""Writing files safely, and the folder that derived files are kept in."""

import hashlib
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import as_user_error

PARTIAL_FILES = "." + 32 * "[0-9a-f]" + ".partial"  # a glob pattern for those of `atomic_write`


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A temporary file to write, which then takes the place of `path` in one step."""
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with as_user_error(f"cannot write {path}", OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            os.replace(partial, path)
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def cache_root() -> Path:
    usual = Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "unida_d2")
    return Path(os.getenv("UNIDA_D2_CACHE") or usual).expanduser().absolute()


def stamp(path: str) -> str:
    """Text that changes when the file does."""
    try:
        status = os.stat(path)
    except OSError:
        return f"{path} is missing"  # whoever reads it says why
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def digest(texts: Iterable[str]) -> str:
    total = hashlib.blake2b(digest_size=12)
    for text in texts:
        total.update(os.fsencode(text) + b"\0")
    return total.hexdigest()
