"""Which image comes at which position of an endless, seeded stream."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ..formats.base import Record
from ..source import LEFT_OUT


@lru_cache(maxsize=4)
def _shuffled(seed: tuple[int, ...], length: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(length)


def in_epochs(stream: tuple[int, ...], position: int, length: int) -> int:
    """Return the index at `position` of a shuffled order. Each index comes once per epoch."""
    epoch, index = divmod(position, length)
    return int(_shuffled((*stream, 0, epoch), length)[index])


class RareClasses:
    """Draws a class, the more often the fewer images have it, and then one of those images."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.images: dict[int, list[int]] = defaultdict(list)
        for index, record in enumerate(records):
            segments = record["segments_info"]
            for number in {s["category_id"] for s in segments if not s.get("iscrowd")} - {LEFT_OUT}:
                self.images[number].append(index)
        self.classes = sorted(self.images)
        weights = np.array([len(self.images[number]) ** -0.5 for number in self.classes])
        self.shares = weights / weights.sum()

    def draw(self, rng: np.random.Generator) -> tuple[int, int]:
        """Return an image's index and the class."""
        number = int(rng.choice(self.classes, p=self.shares))
        return self.images[number][rng.integers(len(self.images[number]))], number
