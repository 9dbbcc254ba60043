"""Writes a long JSON list item by item, so that it can be completed even on a full disk."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...utils.files import partial_path, write_errors


class JsonList:
    """A JSON file that holds `opening`, the items of a list, and a closing text.

    The file is written under a temporary name until `finish`. Disk space for the closing text is
    taken in advance, so the items written so far can still be saved after a write has failed.
    """

    def __init__(self, path: Path, opening: str, reserve: int) -> None:
        """`reserve` is the number of bytes to set aside for the closing text."""
        self.path, self.count, self._partial = path, 0, partial_path(path)
        self._end = self._size = 0  # of the items, and of the file
        self._reserved = reserve
        with write_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self._partial.open("wb", buffering=0)
        try:
            self._write(opening, reserve)
        except BaseException:
            self.discard()
            raise

    def append(self, *items: Any, reserve: int = 0) -> None:
        """Add all of `items` or none, and set `reserve` more bytes aside."""
        text = "".join(
            (",\n" if number else "") + json.dumps(item)
            for number, item in enumerate(items, self.count)
        )
        self._write(text, self._reserved + reserve)
        self._reserved += reserve
        self.count += len(items)

    def position(self) -> tuple[int, int]:
        return self._end, self.count

    def rewind(self, position: tuple[int, int]) -> None:
        """Drop the items that were added since `position()` returned this value."""
        self._end, self.count = position

    def finish(self, closing: str) -> None:
        """Write the closing text and give the file its name."""
        self._write(closing, 0)
        with write_errors(self.path):
            self._file.truncate(self._end)
            self._file.close()
            os.replace(self._partial, self.path)

    def discard(self) -> None:
        """Delete the file unless it was finished."""
        with suppress(OSError):
            self._file.close()
        self._partial.unlink(missing_ok=True)

    def _write(self, text: str, reserve: int) -> None:
        data = text.encode()
        size = max(self._size, self._end + len(data) + reserve)
        self._write_at(self._size, b" " * (size - self._size))
        self._size = size
        self._write_at(self._end, data)
        self._end += len(data)

    def _write_at(self, offset: int, data: bytes) -> None:
        with write_errors(self.path):
            self._file.seek(offset)
            rest = memoryview(data)
            while rest:
                rest = rest[self._file.write(rest) :]
