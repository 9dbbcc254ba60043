"""Reads the table that names the values of class masks."""

import csv
import re
from dataclasses import dataclass
from pathlib import Path

from PIL import ImageColor

from ....structures.classes import whole_number
from ....utils.errors import as_user_error
from ...io.folders import inside
from ...io.set_folders import set_folders
from ...io.text_files import read_lines
from ..class_file import ClassFile

Key = int | str  # a number, or a colour as "R,G,B"
_Rows = list[tuple[Key, str]]


@dataclass(frozen=True)
class Names:
    file: Path
    by_key: dict[Key, str]  # in the file's order


def find_names(root: Path, masks: Path, class_file: ClassFile) -> Names | None:
    """Return the names in the class file, or else in the nearest table that a tool wrote."""
    if class_file.names:
        with as_user_error(class_file.path, ValueError):
            return _table(class_file.path, [(_key(k), n) for k, n in class_file.names.items()])
    for top in (masks, *set_folders(root)):
        for name, read in _READERS.items():
            if (file := inside(top, name)).is_file():
                with as_user_error(file, ValueError, csv.Error):
                    return _table(file, read([line for _, line in read_lines(file)]))
    return None


def _table(file: Path, rows: _Rows) -> Names:
    by_key: dict[Key, str] = {}
    for key, name in rows:
        if not name:
            raise ValueError(f"{key} has no name")
        if by_key.setdefault(key, name) != name:
            raise ValueError(f"{key} stands for both {by_key[key]} and {name}")
    if not by_key:
        raise ValueError("it lists no classes")
    return Names(file, by_key)


def _key(text: str) -> Key:
    text = text.strip()
    if text.startswith("#"):
        return ",".join(map(str, ImageColor.getrgb(text)[:3]))
    if colour := re.fullmatch(r"\(?(\d+) *, *(\d+) *, *(\d+)\)?", text):
        return ",".join(str(int(channel)) for channel in colour.groups())
    if not re.fullmatch(r"\d+(\.0*)?", text):
        raise ValueError(f"{text!r} is neither a pixel value nor a colour such as 255,0,0")
    return whole_number(text)


def _cvat(lines: list[str]) -> _Rows:
    """Each line is name:R,G,B:parts:actions. Without colours, the lines are numbered."""
    rows = [[*line.split(":"), ""] for line in lines if not line.startswith("#")]
    return [(_key(r[1]) if r[1].strip() else n, r[0].strip()) for n, r in enumerate(rows)]


def _one_per_line(lines: list[str]) -> _Rows:
    return list(enumerate(line for line in lines if line != "__ignore__"))  # LabelMe's -1


def _roboflow(lines: list[str]) -> _Rows:
    """The columns are the pixel value and the class, under a header."""
    rows = [row for row in csv.reader(lines, skipinitialspace=True) if any(row)]
    if any(len(row) < 2 or any(row[2:]) for row in rows):
        raise ValueError("expected two columns with commas between: Pixel Value, Class")
    if rows and not rows[0][0].strip().isdigit():
        del rows[0]
    return [(_key(row[0]), row[1].strip()) for row in rows]


_READERS = {"labelmap.txt": _cvat, "_classes.csv": _roboflow, "class_names.txt": _one_per_line}
