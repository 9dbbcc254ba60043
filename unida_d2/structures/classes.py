"""The class table of a dataset or model, and its form in Detectron2's metadata."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from PIL import ImageColor

from ..utils.errors import UserError
from ..utils.names import normalize_name


@dataclass(frozen=True)
class Category:
    id: int  # the category id in the dataset's files
    name: str
    isthing: bool
    color: tuple[int, ...]

    @property
    def key(self) -> str:
        """The name without case or underscores, by which classes are matched."""
        return " ".join(normalize_name(self.name).replace("_", " ").split())


class Classes(tuple[Category, ...]):
    """Categories in the order in which labels and networks number them."""

    @classmethod
    def from_coco(cls, categories: Iterable[Mapping[str, Any]]) -> Classes:
        return cls(
            Category(
                id=whole_number(row["id"]),
                name=str(row.get("name") or row["id"]),
                isthing=flag(row["isthing"], "isthing"),
                color=_color(row.get("color"), index),
            )
            for index, row in enumerate(categories)
        )

    def to_coco(self) -> list[dict[str, Any]]:
        return [{**asdict(c), "isthing": int(c.isthing), "color": list(c.color)} for c in self]

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Classes:
        """The inverse of `to_metadata`. `data.metadata` reads Detectron2's other forms."""
        rows = {}
        for kind in ("stuff", "thing"):
            for id_, index in metadata.get(f"{kind}_dataset_id_to_contiguous_id", {}).items():
                if index in rows:
                    raise UserError(f"{kind}_dataset_id_to_contiguous_id: {index} is used twice")
                colors = metadata.get(f"{kind}_colors")
                rows[index] = {
                    "id": id_,
                    "name": metadata[f"{kind}_classes"][index],
                    "isthing": kind == "thing",
                    "color": colors and colors[index],
                }
        return cls.from_coco(rows[index] for index in sorted(rows))

    def to_metadata(self) -> dict[str, Any]:
        """Return Detectron2's panoptic metadata, with one numbering for things and stuff."""
        metadata: dict[str, Any] = {}
        for kind, isthing in (("stuff", False), ("thing", True)):
            metadata[f"{kind}_classes"] = self.names
            metadata[f"{kind}_colors"] = [c.color for c in self]
            metadata[f"{kind}_dataset_id_to_contiguous_id"] = {
                c.id: index for index, c in enumerate(self) if c.isthing == isthing
            }
        return metadata

    @property
    def names(self) -> list[str]:
        return [c.name for c in self]

    @property
    def things(self) -> Classes:
        return Classes(c for c in self if c.isthing)

    @property
    def background(self) -> int | None:
        """The index of the hidden background class, or None if the table has a stuff class.

        A model of things only learns unlabelled pixels as this class, and never outputs it.
        """
        return len(self) if all(c.isthing for c in self) else None

    @property
    def isthing(self) -> list[bool]:
        """One flag per class that a network learns, the hidden background included."""
        return [c.isthing for c in self] + [False] * (self.background is not None)

    def same_as(self, other: Classes) -> bool:
        """Whether both tables have the same names and kinds in the same order."""
        return [(c.key, c.isthing) for c in self] == [(c.key, c.isthing) for c in other]

    def ordered_like(self, other: Classes) -> Classes | None:
        """Return these classes in the order of `other`, or None if the two tables differ."""
        by_name = {(c.key, c.isthing): c for c in self}
        wanted = [(c.key, c.isthing) for c in other]
        return Classes(map(by_name.__getitem__, wanted)) if set(wanted) == set(by_name) else None

    def numbers_in(self, other: Classes) -> list[int]:
        """Return each class's index in `other`, or -1 if no class there has its name."""
        numbers = {c.key: index for index, c in enumerate(other)}
        return [numbers.get(c.key, -1) for c in self]


def whole_number(value: Any) -> int:
    """Parse an integer that may be written as 7, 7.0 or "7"."""
    if type(value) is int:
        return value
    if not float(value).is_integer():
        raise ValueError(f"{value!r} is not a whole number")
    return int(float(value))


def flag(value: Any, field: str = "a flag") -> bool:
    """Parse a boolean that may be written as a number or a word."""
    if type(value) in (bool, int) and value in (0, 1):
        return bool(value)
    truth = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
    if (text := str(value).strip().lower()) not in truth:
        raise ValueError(f"{field} is {value!r}, which is neither 0 nor 1")
    return truth[text]


def _color(given: Any, index: int) -> tuple[int, ...]:
    """Parse an RGB colour. A missing or invalid one is replaced, since it is only drawn."""
    with suppress(ValueError, TypeError):
        color = ImageColor.getrgb(given) if isinstance(given, str) else tuple(map(int, given))
        if len(color) in (3, 4) and min(color) >= 0 and max(color) <= 255:
            return color[:3]
    golden_ratio = 0.618034  # keeps any number of hues far apart
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(index * golden_ratio % 1, 0.7, 0.9))
