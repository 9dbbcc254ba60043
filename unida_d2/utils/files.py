"""Atomic file writes, the cache folder, and fingerprints of files."""

import hashlib
import io
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from PIL import Image

from .errors import as_user_error

PARTIAL_FILES = "." + 32 * "[0-9a-f]" + ".partial"  # a glob pattern for `partial_path`


def partial_path(path: Path) -> Path:
    """A hidden, unused name beside `path`, for a file that is still being written."""
    return path.with_name(f".{uuid.uuid4().hex}.partial")


def write_errors(path: Path) -> AbstractContextManager[None]:
    """Turn an `OSError` in the block into a `UserError` that names `path`."""
    return as_user_error(f"cannot write {path}", OSError)


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. It replaces `path` if the block succeeds."""
    partial = partial_path(path)
    try:
        with write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            os.replace(partial, path)
    finally:
        if partial.exists():
            partial.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace")


def write_jpeg(path: Path, picture: Image.Image, quality: int) -> None:
    encoded = io.BytesIO()  # writing to a file itself, Pillow can miss a full disk
    picture.save(encoded, "JPEG", quality=quality)
    with atomic_write(path) as partial:
        partial.write_bytes(encoded.getvalue())


def cache_root() -> Path:
    """The folder for derived files: $UNIDA_D2_CACHE, or unida_d2 in the user's cache folder."""
    usual = Path(os.getenv("XDG_CACHE_HOME") or "~/.cache", "unida_d2")
    return Path(os.getenv("UNIDA_D2_CACHE") or usual).expanduser().absolute()


def stamp(path: str) -> str:
    """The path, size and modification time of a file, for use in a cache key."""
    try:
        status = os.stat(path)
    except OSError:
        return f"{path} is missing"  # the code that reads the file reports the cause
    return f"{path} {status.st_size} {status.st_mtime_ns}"


def digest(texts: Iterable[str]) -> str:
    """A short hexadecimal hash of a sequence of strings."""
    total = hashlib.blake2b(digest_size=12)
    for text in texts:
        total.update(os.fsencode(text) + b"\0")
    return total.hexdigest()
