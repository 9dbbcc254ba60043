"""The class table of a dataset or model, and its form in Detectron2's metadata."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

from PIL import ImageColor

from ..utils.names import normalize_name


@dataclass(frozen=True)
class Category:
    id: int  # the dataset's own number
    name: str
    isthing: bool
    color: tuple[int, ...]

    @property
    def key(self) -> str:
        """What classes of different datasets are matched by."""
        return " ".join(normalize_name(self.name).replace("_", " ").split())


class Classes(tuple[Category, ...]):
    """Categories in the order in which labels and networks number them."""

    @classmethod
    def from_coco(cls, categories: Iterable[Mapping[str, Any]]) -> Classes:
        return cls(
            Category(
                id=whole_number(row["id"]),
                name=str(row.get("name") or row["id"]),
                isthing=flag(row["isthing"]),
                color=_color(row.get("color"), index),
            )
            for index, row in enumerate(categories)
        )

    def to_coco(self) -> list[dict[str, Any]]:
        return [{**asdict(c), "isthing": int(c.isthing), "color": list(c.color)} for c in self]

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any]) -> Classes:
        rows = {}
        for kind in ("stuff", "thing"):
            for id_, index in metadata.get(f"{kind}_dataset_id_to_contiguous_id", {}).items():
                colors = metadata.get(f"{kind}_colors")
                rows[index] = {
                    "id": id_,
                    "name": metadata[f"{kind}_classes"][index],
                    "isthing": kind == "thing",
                    "color": colors and colors[index],
                }
        return cls.from_coco(rows[index] for index in sorted(rows))

    def to_metadata(self) -> dict[str, Any]:
        """Detectron2's standard panoptic form, in which things and stuff share one numbering."""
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
    def background(self) -> int | None:
        """The number of the hidden stuff class that a table without stuff is trained with.

        There, unlabelled pixels are all that shows where a thing ends.
        """
        return len(self) if all(c.isthing for c in self) else None

    @property
    def isthing(self) -> list[bool]:
        """One flag per class that a network learns, the hidden background included."""
        return [c.isthing for c in self] + [False] * (self.background is not None)

    def same_as(self, other: Classes) -> bool:
        return [(c.key, c.isthing) for c in self] == [(c.key, c.isthing) for c in other]

    def ordered_like(self, other: Classes) -> Classes | None:
        """Return these classes in the order of `other`, or None if the two tables differ."""
        by_name = {(c.key, c.isthing): c for c in self}
        wanted = [(c.key, c.isthing) for c in other]
        return Classes(map(by_name.__getitem__, wanted)) if set(wanted) == set(by_name) else None

    def numbers_in(self, other: Classes) -> list[int]:
        """For each class, its number in `other`, or -1 if no class there has its name."""
        numbers = {c.key: index for index, c in enumerate(other)}
        return [numbers.get(c.key, -1) for c in self]


def whole_number(value: Any) -> int:
    """7 from 7, 7.0 or "7", as JSON writers variously put it."""
    if type(value) is int:
        return value
    if not float(value).is_integer():
        raise ValueError(f"{value!r} is not a whole number")
    return int(float(value))


def flag(value: Any) -> bool:
    truth = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
    if (text := str(value).strip().lower()) not in truth:
        raise ValueError(f"{value!r} is neither 0 nor 1")
    return truth[text]


def _color(given: Any, index: int) -> tuple[int, ...]:
    """Colours only serve drawing, so one that cannot be read is replaced."""
    with suppress(ValueError, TypeError):
        color = ImageColor.getrgb(given) if isinstance(given, str) else tuple(map(int, given))
        if len(color) in (3, 4) and min(color) >= 0 and max(color) <= 255:
            return color[:3]
    golden_ratio = 0.618034  # keeps any number of hues far apart
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(index * golden_ratio % 1, 0.7, 0.9))
