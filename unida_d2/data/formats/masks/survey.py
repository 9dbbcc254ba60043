"""What all masks of a set hold. One mask cannot tell whether 255 is a class, or what 2 means."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ....utils.errors import ErrorHandler
from ....utils.sequences import spread
from ...io.id_maps import Runs
from ..scan import scan
from .pixels import Code, is_smoothed, read_mask, read_objects, whole_values

_SAMPLED_FILES = 16
_MANY_VALUES = 9  # in one mask, each of one piece: more than a scene has of such classes
_MANY_COLOURS = 256  # in a set: more than people choose for classes


def _describe(file: str, object_file: str | None = None) -> dict[str, Any]:
    mask = read_mask(file)
    values = Runs(mask.values).values
    facts: dict[str, Any] = {"codes": list(map(mask.code, values))}
    if object_file:
        marked = np.unique(mask.values[read_objects(object_file, mask.values.shape) > 0])
        facts["in_objects"] = list(map(mask.code, marked.tolist()))
    return facts | {"smoothed": is_smoothed(mask.values, len(values))}


def survey_masks(
    labels: Sequence[tuple[str, ...]], title: str, report: ErrorHandler
) -> dict[str, dict[str, Any]]:
    """Describe each mask that can be read. A label is a mask, and perhaps its object mask."""
    return scan(_describe, labels, title, report)


class Survey:
    def __init__(self, facts: dict[str, dict[str, Any]]) -> None:
        """`facts` are from `survey_masks`."""
        self.codes: dict[str, list[Code]] = {
            file: list(map(tuple, own["codes"])) for file, own in facts.items()
        }
        with_objects = [own for own in facts.values() if "in_objects" in own]
        # Of the masks that have an object mask: all codes, and those that some object has.
        self.beside_objects = {tuple(code) for own in with_objects for code in own["codes"]}
        self.in_objects = {tuple(code) for own in with_objects for code in own["in_objects"]}

    def first_files(self) -> dict[Code, str]:
        """Return each code of the set, with the first file that has it."""
        return {code: file for file, codes in reversed(self.codes.items()) for code in codes}

    def marks(self, file: str) -> list[int | str]:
        """Return a file's numbers, or true colours, other than 0."""
        return [n or c or 0 for n, c in self.codes[file] if n is None or n > 0]

    def is_binary(self) -> bool:
        return len({mark for file in self.codes for mark in self.marks(file)}) == 1

    def holds_instances(self, cellpose_names: bool) -> tuple[bool, str]:
        """Guess whether values are objects and not classes, and return the reason too."""
        if cellpose_names:
            return True, "they are named as Cellpose names them"
        files = [file for file in self.codes if self.marks(file)]
        tiff = any(os.path.splitext(f)[1].lower() in (".tif", ".tiff") for f in files[:1])
        if not files or self.is_binary():
            return tiff, "they are TIFF files" if tiff else "they have one value besides 0"
        sample = [read_mask(file).values for file in spread(files, _SAMPLED_FILES)]
        whole = np.mean([flag for values in sample for flag in whole_values(values)])
        marks = [self.marks(file) for file in files]
        deep = sample[0].itemsize > 1 and self.codes[files[0]][0][1] is None
        if whole >= 0.5 and (tiff or deep):
            return True, "they are TIFF files" if tiff else "they have more than 8 bits"
        counts = set(map(len, marks))
        counted = np.mean([set(own) == set(range(1, len(own) + 1)) for own in marks]) >= 0.9
        varied = len(counts) > 1 and max(counts) > 2
        many = max(counts) >= _MANY_VALUES or len(set().union(*marks)) > _MANY_COLOURS
        if whole >= 0.9 and (many or (counted and varied)):
            return True, "each value is one piece"
        return False, "their values do not look like numbers of objects"
