"""A stream is a dataset that supplies a part of each batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ...utils import distributed
from ...utils.sequences import spread
from ..formats.base import Record
from .colour import recolour
from .samples import Sample, SampleReader
from .sampling import RareClasses, in_epochs


@dataclass(frozen=True)
class Stream:
    records: Sequence[Record]
    labelled: bool  # a labelled stream gets the network's supervised loss
    weight: int  # its part of a batch. At 0 it is in no batch, but methods can still read it
    seed_id: int  # keeps its random draws apart from the other streams'
    reader: SampleReader
    rare_class_share: float = 0.0
    colour_share: float = 0.0
    colour_strength: float = 0.5
    extra: bool = False  # its crops come on top of `SOLVER.IMS_PER_BATCH`

    def draw(self, seed: tuple[int, ...], position: int, total: int) -> Sample:
        """Return the crop at `position` of the `total` that a stage draws with this `seed`."""
        seed, length = (*seed, self.seed_id), len(self.records)
        index, rng = in_epochs(seed, position, length), np.random.default_rng([*seed, 1, position])
        if self.labelled:
            wanted = None
            if self._rare.classes and rng.random() < self.rare_class_share:
                index, wanted = self._rare.draw(rng)
            sample = self.reader.labelled(self.records[index], rng, wanted)
        else:
            sample = self.reader.unlabelled(self.records[index], rng)
        if rng.random() < self.colour_share:
            sample.image = recolour(sample.image, self.colour_strength, rng)
        return replace(sample, drawn_again=(position // length + 1) * length < total)

    def uncropped(self, count: int, shard: bool = False) -> Iterator[Sample]:
        """Yield up to `count` whole pictures at test size, evenly spaced over the dataset.

        In a run with tiles these are tiles, and a file gives several if there are too few files.
        With `shard`, each rank gets its own part of them.
        """
        records = spread(self.records, count)
        places = range(len(records))
        for place in distributed.shard(places) if shard else places:
            share = len(range(place, count, len(records)))
            picture = self.reader.read(records[place], self.labelled)
            yield from map(
                self.reader.uncropped, picture.several(share, np.random.default_rng(place))
            )

    @cached_property
    def _rare(self) -> RareClasses:
        return RareClasses(self.records)
