"""Writes the files of one item, and removes them all if one of them cannot be written."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ..data.io.json_list import JsonList
from ..utils.files import write_errors


class ItemFiles(ExitStack):
    """What is written in this block is taken back at its end, unless `pop_all` was called."""

    @contextmanager
    def new(self, path: Path) -> Iterator[Path]:
        """Yield `path`, for the block to write."""
        self.callback(_remove, path)
        with write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            yield path

    def write_text(self, path: Path, text: str) -> None:
        with self.new(path):
            path.write_text(text, encoding="utf-8")

    def write_pixels(self, path: Path, pixels: np.ndarray, **options: Any) -> None:
        """`options` are those of Pillow's `save`."""
        with self.new(path):
            # Given a real file, Pillow's JPEG encoder does not notice a short write.
            Image.fromarray(pixels).save(encoded := BytesIO(), **options)
            path.write_bytes(encoded.getvalue())

    def copy(self, source: Path, path: Path) -> None:
        with self.new(path):
            shutil.copyfile(source, path)

    def append(self, file: JsonList, *entries: Any, reserve: int = 0) -> None:
        self.callback(file.rewind, file.position())
        file.append(*entries, reserve=reserve)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()
