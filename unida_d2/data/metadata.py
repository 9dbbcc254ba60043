"""Reads the class table of a dataset that the user registered in Detectron2's catalogs.

Things and stuff may share one numbering or have one each, and the id tables may be missing.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..structures import Classes
from ..structures.classes import flag, whole_number
from ..utils.errors import UserError, log_once
from .formats.base import Record

KINDS = {"thing": True, "stuff": False}
THINGS_PLACEHOLDER = "things"  # stuff class 0 in Detectron2's "separated" metadata


def id_table_key(kind: str) -> str:
    return f"{kind}_dataset_id_to_contiguous_id"


def has_id_tables(metadata: Mapping[str, Any]) -> bool:
    return any(metadata.get(id_table_key(kind)) for kind in KINDS)


class _Row(NamedTuple):
    number: int  # the `category_id` in the records
    isthing: bool
    name: str
    id: int
    color: Any


@dataclass(frozen=True)
class RegisteredClasses:
    """A dataset's classes, and the class of each `category_id` in its records."""

    classes: Classes
    # From a segment's `isthing` (None if it has none) and `category_id` to an index of `classes`.
    indices: dict[tuple[bool | None, int], int]

    def index_of(self, segment: Record) -> int:
        isthing, number = _isthing(segment), whole_number(segment["category_id"])
        if (index := self.indices.get((isthing, number))) is not None:
            return index
        if isthing is None and (True, number) in self.indices:
            raise ValueError(
                f"category_id {number} is in both thing_classes and stuff_classes; give each "
                "segment `isthing`, or number the classes apart"
            )
        keys = [f"{kind}_classes" for kind, value in KINDS.items() if isthing in (None, value)]
        raise ValueError(f"category_id {number} is not in the metadata's {' or '.join(keys)}")


def read_classes(
    name: str, metadata: Mapping[str, Any], records: Sequence[Record] = ()
) -> RegisteredClasses:
    """Build the class table. `records` are used only if the metadata has no id tables."""
    if has_id_tables(metadata):
        rows = _from_id_tables(name, metadata)
    else:
        rows = _from_names(name, metadata, records)
    counts = Counter(row.number for row in rows)
    shared_numbering = len(counts) == len(rows)
    rows.sort(key=lambda row: (not (shared_numbering or row.isthing), row.number))
    unique_ids = len({row.id for row in rows}) == len(rows)
    classes = Classes.from_coco(
        row._asdict() | {"id": row.id if unique_ids else index} for index, row in enumerate(rows)
    )
    for key, count in Counter(c.key for c in classes).most_common(1):
        if count > 1:
            raise UserError(f"{name}: thing_classes and stuff_classes have two classes {key!r}")
    indices: dict[tuple[bool | None, int], int] = {}
    for index, row in enumerate(rows):
        indices[row.isthing, row.number] = index
        if counts[row.number] == 1:
            indices[None, row.number] = index
    return RegisteredClasses(classes, indices)


def _names(metadata: Mapping[str, Any], kind: str) -> list[str]:
    return [str(name) for name in metadata.get(f"{kind}_classes") or ()]


def _row(metadata: Mapping[str, Any], kind: str, position: int, number: int, id_: int) -> _Row:
    colors = metadata.get(f"{kind}_colors")
    color = colors[position] if colors is not None and position < len(colors) else None
    return _Row(number, KINDS[kind], str(metadata[f"{kind}_classes"][position]), id_, color)


def _from_id_tables(name: str, metadata: Mapping[str, Any]) -> list[_Row]:
    rows: dict[str, list[_Row]] = {}
    for kind in KINDS:
        ids = {int(n): id_ for id_, n in (metadata.get(id_table_key(kind)) or {}).items()}
        count = len(_names(metadata, kind))
        if count != len(ids) and not all(0 <= number < count for number in ids):
            raise UserError(
                f"{name}: the metadata's {kind}_classes has {count} names, too few for its "
                f"{id_table_key(kind)}"
            )
        # A list with one name per id holds only this kind. A longer one is indexed by number.
        rows[kind] = [
            _row(metadata, kind, rank if count == len(ids) else number, number, ids[number])
            for rank, number in enumerate(sorted(ids))
        ]
    # For semantic evaluation, some projects repeat the things in the stuff table.
    things = {(row.number, row.name) for row in rows["thing"]} | {(0, THINGS_PLACEHOLDER)}
    return rows["thing"] + [row for row in rows["stuff"] if (row.number, row.name) not in things]


def _from_names(name: str, metadata: Mapping[str, Any], records: Sequence[Record]) -> list[_Row]:
    things, stuff = (_names(metadata, kind) for kind in KINDS)
    if not things and not stuff:
        raise UserError(f"{name}: its metadata has neither thing_classes nor stuff_classes")

    def rows(kind: str) -> list[_Row]:
        return [_row(metadata, kind, n, n, n) for n in range(len(_names(metadata, kind)))]

    if things == stuff:
        isthing = _kinds_from_segments(name, things, records)
        return [row._replace(isthing=isthing[row.number]) for row in rows("thing")]
    if set(things) < set(stuff):
        return [row._replace(isthing=row.name in things) for row in rows("stuff")]
    if set(stuff) < set(things):
        return [row._replace(isthing=row.name not in stuff) for row in rows("thing")]
    return rows("thing") + rows("stuff")[stuff[0] == THINGS_PLACEHOLDER :]


def _kinds_from_segments(name: str, names: list[str], records: Sequence[Record]) -> list[bool]:
    """Return `isthing` per class, for metadata that lists every class as both kinds."""
    stated: dict[int, bool] = {}
    used: set[int] = set()
    with_instances: set[int] = set()
    for record in records:
        in_picture: set[int] = set()
        for segment in record["segments_info"]:
            number = whole_number(segment["category_id"])
            if (isthing := _isthing(segment)) is not None:
                stated[number] = isthing
            if number in in_picture or flag(segment.get("iscrowd") or 0, "iscrowd"):
                with_instances.add(number)
            in_picture.add(number)
        used |= in_picture
        with_instances.update(a["category_id"] for a in record.get("annotations", ()))
    kinds = [stated.get(n, n in with_instances or n not in used) for n in range(len(names))]
    if used - stated.keys():
        things = ", ".join(n for n, isthing in zip(names, kinds, strict=True) if isthing)
        log_once(
            f"{name}: nothing says which classes are things. Judging by their segments, they are: "
            f"{things or 'none'}. To decide it, give each segment `isthing`",
            logging.WARNING,
        )
    return kinds


def _isthing(segment: Record) -> bool | None:
    value = segment.get("isthing")
    return value if value is None or type(value) is bool else flag(value, "isthing")
