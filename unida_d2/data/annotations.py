"""What a dataset's segment lists say as a whole. No picture or id map is read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from ..structures import Classes
from .formats.base import Record


def has_background(classes: Classes, records: Iterable[Record]) -> bool:
    """Whether the unlabelled pixels of a dataset are background, and not void.

    They are if no stuff segment is annotated, whichever categories are listed: such a set marks
    its objects only. Training and scoring both follow this rule.
    """
    isthing = [c.isthing for c in classes]
    return any(isthing) and all(
        isthing[segment["category_id"]] for record in records for segment in record["segments_info"]
    )


def covered_warnings(counts: Mapping[str, int]) -> list[str]:
    """Describe the segments that their id maps lack. `counts` has their number, by picture."""
    pictures = [picture for picture, count in counts.items() if count]
    if not pictures:
        return []
    return [
        f"{sum(counts.values())} segments are listed, but have no pixel in their id map and are "
        f"dropped, such as one of {pictures[0]}"
    ]


class SegmentCounts:
    """Counts of a dataset's segments, by class index."""

    def __init__(self, classes: Classes, records: Iterable[Record]) -> None:
        self.classes = classes
        self.pictures = Counter[int]()  # that have the class
        self.segments = Counter[int]()
        self.crowds = Counter[int]()
        for record in records:
            segments = record["segments_info"]
            indices = [segment["category_id"] for segment in segments]
            self.segments.update(indices)
            self.pictures.update(set(indices))
            self.crowds.update([s["category_id"] for s in segments if s.get("iscrowd")])

    @property
    def all_things_are_crowds(self) -> bool:
        things = [index for index in self.segments if self.classes[index].isthing]
        return bool(things) and all(self.crowds[i] == self.segments[i] for i in things)

    def warnings(self) -> Iterator[str]:
        """Describe annotations that are valid, but probably not what was meant."""
        used = sorted(self.segments)
        if not used:
            yield "no picture has a segment"
        repeated = [self.classes[i].name for i in used if self.segments[i] > self.pictures[i]]
        if repeated and not any(self.classes[i].isthing for i in used):
            yield (
                f"no annotated class is a thing, but some pictures have several segments of "
                f"{', '.join(repeated)}. These are merged into one; to keep objects apart, set "
                '"isthing": 1 on their categories, or list them under `things:` in classes.yaml'
            )
        if crowded := [self.classes[i].name for i in used if self.crowds[i] == self.segments[i]]:
            yield (
                f"every segment of {', '.join(crowded)} is a crowd, and crowds are neither learnt "
                'nor scored; set "iscrowd": 0 on all but groups of objects'
            )
