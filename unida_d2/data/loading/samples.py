"""Training samples and batches, and the reader that makes a sample from a dataset record."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...structures import UNKNOWN, Classes, PanopticLabel
from ..formats.base import Record
from ..io.images import read_picture
from ..pairs import read_pair
from ..source import LEFT_OUT
from .augmentation import View, Views

SOURCE, TARGET = "source", "target"  # the names of the two usual streams


@dataclass
class Sample:
    """One image of any stream."""

    key: str  # names the picture: its file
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
    """Gives a random crop if it is passed a generator, and else the whole picture at test size."""

    views: Views
    classes: Classes

    def labelled(
        self, record: Record, rng: np.random.Generator | None = None, wanted: int | None = None
    ) -> Sample:
        """If a class is `wanted`, the crop holds a pixel of it."""
        picture, label = read_pair(record)
        view = self._view(picture, rng)
        if rng is not None and wanted is not None:
            pixels = label.paint(label.classes == wanted, False).nonzero()
            y, x = pixels[rng.integers(len(pixels))].tolist()
            view = view.around(((y + 0.5) / label.size[0], (x + 0.5) / label.size[1]), rng)
        label = self.training_label(view.label(label))
        return Sample(record["file_name"], view.image(picture), view, label)

    def unlabelled(self, record: Record, rng: np.random.Generator | None = None) -> Sample:
        picture = read_picture(record["file_name"])
        whole, view = self._view(picture, None).image(picture), self._view(picture, rng)
        image = whole if rng is None else view.image(picture)
        return Sample(record["file_name"], image, view, teacher_image=whole)

    def training_label(self, label: PanopticLabel) -> PanopticLabel:
        """Add the background if the model has one, drop left-out classes, and merge stuff."""
        if self.classes.background is not None:
            label = label.append(torch.tensor([self.classes.background]))
            label = replace(label, ids=label.ids.masked_fill(label.ids == UNKNOWN, len(label)))
        label = label.select(label.classes != LEFT_OUT)
        return label.merge_stuff(torch.tensor(self.classes.isthing))

    def _view(self, picture: np.ndarray, rng: np.random.Generator | None) -> View:
        size = picture.shape[0], picture.shape[1]
        return self.views.whole(size) if rng is None else self.views.random(size, rng)
