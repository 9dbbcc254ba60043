"""The class table of a dataset or model, and its form in Detectron2's metadata."""

from __future__ import annotations

import colorsys
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from detectron2.data import Metadata


@dataclass(frozen=True)
class Category:
    id: int  # the dataset's own number
    name: str
    isthing: bool
    color: tuple[int, ...]

    @property
    def key(self) -> str:
        """What classes of different datasets are matched by."""
        return " ".join(self.name.replace("_", " ").casefold().split())


class Classes(tuple[Category, ...]):
    """Categories in the order in which labels and networks number them."""

    @classmethod
    def from_coco(cls, categories: Iterable[Mapping[str, Any]]) -> Classes:
        return cls(
            Category(
                id=int(row["id"]),
                name=str(row.get("name", row["id"])),
                isthing=bool(int(row["isthing"])),
                color=_color(row.get("color"), index),
            )
            for index, row in enumerate(categories)
        )

    def to_coco(self) -> list[dict[str, Any]]:
        return [{**asdict(c), "isthing": int(c.isthing), "color": list(c.color)} for c in self]

    @classmethod
    def from_metadata(cls, metadata: Metadata) -> Classes:
        rows = {}
        for kind in ("stuff", "thing"):
            for id_, index in metadata.get(f"{kind}_dataset_id_to_contiguous_id", {}).items():
                colors = metadata.get(f"{kind}_colors")
                rows[index] = {
                    "id": id_,
                    "name": metadata.get(f"{kind}_classes")[index],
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

    def numbers_in(self, other: Classes) -> list[int]:
        """For each class, its number in `other`, or -1 if no class there has its name."""
        numbers = {c.key: index for index, c in enumerate(other)}
        return [numbers.get(c.key, -1) for c in self]


def _color(given: Any, index: int) -> tuple[int, ...]:
    if isinstance(given, list | tuple) and len(given) == 3:
        return tuple(int(v) for v in given)
    golden_ratio = 0.618034  # keeps any number of hues far apart
    return tuple(round(255 * v) for v in colorsys.hsv_to_rgb(index * golden_ratio % 1, 0.7, 0.9))
