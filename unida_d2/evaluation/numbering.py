"""The ways in which Detectron2 models number the categories of their panoptic segments."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..data.metadata import THINGS_PLACEHOLDER, id_table_key
from ..structures import Category, Classes

Segment = Mapping[str, Any]
# From a segment's `isthing` (None if it has none) and `category_id` to an index of the classes.
Numbering = dict[tuple[bool | None, int], int]

SHARED = "one numbering for things and stuff"
PANOPTIC_FPN = "PanopticFPN's numbering"
_STUFF_FROM_ZERO = "things and stuff each numbered from 0"
_DATASET_IDS = "the dataset's category ids"


def possible_numberings(classes: Classes, metadata: Mapping[str, Any]) -> dict[str, Numbering]:
    """Return each numbering that a model with these classes may use, by its description.

    `metadata` is that of the dataset that `classes` come from, if any.
    """
    things, stuff = (_in_registered_order(classes, metadata, kind) for kind in ("thing", "stuff"))

    def separate(first_stuff: int) -> Numbering:
        numbering: Numbering = {(True, n): index for n, index in enumerate(things)}
        # A model of things only has one stuff channel, for the hidden background class.
        channels = enumerate(stuff or [len(classes)], first_stuff)
        return numbering | {(False, n): index for n, index in channels}

    numberings: dict[str, Numbering] = {
        SHARED: {(kind, n): n for n, c in enumerate(classes) for kind in (c.isthing, None)},
        PANOPTIC_FPN: separate(1),
        # `COCOPanopticEvaluator` reads a segment without `isthing` in this way.
        _DATASET_IDS: {(None, c.id): index for index, c in enumerate(classes)},
    }
    thing_names, stuff_names = (
        list(metadata.get(f"{k}_classes") or ()) for k in ("thing", "stuff")
    )
    if things and stuff_names and not {*thing_names, THINGS_PLACEHOLDER} & set(stuff_names):
        numberings[_STUFF_FROM_ZERO] = separate(0)
    return numberings


def _in_registered_order(classes: Classes, metadata: Mapping[str, Any], kind: str) -> list[int]:
    """Return the indices of the things or the stuff, in the order that the metadata gives them."""
    own = {index: c for index, c in enumerate(classes) if c.isthing == (kind == "thing")}
    table, names = (
        metadata.get(id_table_key(kind)) or {},
        list(metadata.get(f"{kind}_classes") or ()),
    )

    def position(category: Category) -> int | None:
        return names.index(category.name) if category.name in names else table.get(category.id)

    positions = {index: n for index, c in own.items() if (n := position(c)) is not None}
    return sorted(own, key=positions.__getitem__) if len(positions) == len(own) else list(own)


def class_indices(numbering: Numbering, segments: Sequence[Segment]) -> tuple[int, ...] | None:
    """Return the class of each segment, or None if one does not fit the numbering."""
    try:
        return tuple(
            numbering[
                None if s.get("isthing") is None else bool(s["isthing"]), int(s["category_id"])
            ]
            for s in segments
        )
    except KeyError:
        return None


def has_panoptic_fpn_fields(segment: Segment) -> bool:
    """Whether a segment has the fields that Detectron2's PanopticFPN gives it."""
    if segment.get("isthing"):
        return "instance_id" in segment
    return segment.keys() == {"id", "isthing", "category_id", "area"}
