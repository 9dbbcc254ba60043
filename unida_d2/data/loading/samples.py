"""Training samples and batches, and the reader that makes a sample from a dataset record."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from ...structures import UNKNOWN, Classes, PanopticLabel
from ..formats.base import Record
from ..source import LEFT_OUT, model_classes
from .augmentation import View, Views
from .tiled_pictures import PictureCache, Tile, TiledPicture

SOURCE, TARGET = "source", "target"  # the names of the two usual streams
TARGET_LABELS = "target_labels"  # the stream of `UDA.TARGET_LABELS`


@dataclass
class Sample:
    """One image of any stream. In a run with tiles, its picture is one tile of a file."""

    key: str  # names the picture: its file, and where in it a tile is
    image: Tensor  # (3, H, W) uint8 RGB: the augmented crop that the network trains on
    view: View  # `view.label` maps a label of the whole picture onto `image`
    label: PanopticLabel | None = None  # ground truth, or a pseudo-label that a method has set
    teacher_image: Tensor | None = None  # in unlabelled streams: the whole picture at test size
    drawn_again: bool = False  # whether a later step of this stage has this picture too

    @property
    def uncropped(self) -> Tensor:
        """`teacher_image`, or `image` for a sample without one."""
        return self.image if self.teacher_image is None else self.teacher_image


@dataclass
class Batch:
    """The samples of one step, by the name of their stream."""

    samples: dict[str, list[Sample]]
    domain: str | None = None  # the target that is being adapted to
    step: int = 0

    def __len__(self) -> int:
        return sum(map(len, self.samples.values()))

    def with_samples(self, stream: str, samples: list[Sample]) -> Batch:
        """Return a copy in which `samples` replace those of `stream`."""
        return replace(self, samples={**self.samples, stream: samples})

    def labels(self, stream: str) -> list[PanopticLabel]:
        return [sample.label for sample in self.samples[stream] if sample.label is not None]

    def split(self, limit: int) -> list[Batch]:
        """Split into parts of at most `limit` images that keep the ratio of the streams.

        A part has at least one image of each stream. A limit of 0 gives one part.
        """
        groups = math.gcd(*map(len, self.samples.values()))
        per_part = max(1, limit * groups // len(self)) if limit else groups

        def part(samples: list[Sample], first: int) -> list[Sample]:
            size = len(samples) // groups
            return samples[first * size : (first + per_part) * size]

        return [
            replace(self, samples={name: part(x, first) for name, x in self.samples.items()})
            for first in range(0, groups, per_part)
        ]


@dataclass(frozen=True)
class SampleReader:
    """Makes samples of a picture's tiles. Without tiles, the whole picture is its only one."""

    views: Views
    classes: Classes
    cache: PictureCache = field(default_factory=PictureCache, compare=False)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> SampleReader:
        return cls(Views(cfg), model_classes(cfg), PictureCache.from_config(cfg))

    def labelled(
        self, record: Record, rng: np.random.Generator, wanted: int | None = None
    ) -> Sample:
        """Return a random crop. If a class is `wanted`, the crop holds a pixel of it."""
        picture = self.read(record, True)
        if (label := picture.whole.label) is None or wanted not in label.classes.tolist():
            wanted = None  # other segments cover the one that the record lists
        tile = picture.draw(rng, wanted)
        view, label = self.views.random(tile.picture.shape[:2], rng), tile.label
        if label is not None and wanted is not None:
            pixels = label.paint(label.classes == wanted, False).nonzero()
            y, x = pixels[rng.integers(len(pixels))].tolist()
            view = view.around(((y + 0.5) / label.size[0], (x + 0.5) / label.size[1]), rng)
        return self._sample(tile, view)

    def unlabelled(self, record: Record, rng: np.random.Generator) -> Sample:
        """Return a random crop, with the tile that it is from as `teacher_image`."""
        tile = self.read(record, False).draw(rng)
        view = self.views.random(tile.picture.shape[:2], rng)
        return replace(self.uncropped(tile), image=view.image(tile.picture), view=view)

    def read(self, record: Record, labelled: bool) -> TiledPicture:
        return self.cache.read(record, labelled, self.views.tile)

    def uncropped(self, tile: Tile) -> Sample:
        """Return a whole tile at test size."""
        sample = self._sample(tile, self.views.whole(tile.picture.shape[:2]))
        return replace(sample, teacher_image=sample.image) if tile.label is None else sample

    def training_label(self, label: PanopticLabel) -> PanopticLabel:
        """Add the background if the model has one, drop left-out classes, and merge stuff."""
        if self.classes.background is not None:
            label = label.append(torch.tensor([self.classes.background]))
            label = replace(label, ids=label.ids.masked_fill(label.ids == UNKNOWN, len(label)))
        label = label.select(label.classes != LEFT_OUT)
        return label.merge_stuff(torch.tensor(self.classes.isthing))

    def _sample(self, tile: Tile, view: View) -> Sample:
        label = None if tile.label is None else self.training_label(view.label(tile.label))
        return Sample(tile.key, view.image(tile.picture), view, label)
