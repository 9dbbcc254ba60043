"""Reads one picture, with or without its label, into what networks and methods take."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from ...structures import UNKNOWN, Classes, PanopticLabel
from ...utils.errors import UserError
from ..formats.coco.annotations import Record
from ..formats.coco.panoptic import read_label
from ..io.images import read_picture
from ..source import LEFT_OUT
from .augmentation import View, Views


@dataclass
class SourceSample:
    image: Tensor  # (3, H, W) uint8 RGB
    label: PanopticLabel


@dataclass
class TargetSample:
    file: str
    teacher_image: Tensor  # the whole picture at test size, for a teacher
    view: View  # takes a label of `whole` to a label of `image`
    image: Tensor  # what the network trains on
    label: PanopticLabel | None = None  # a method may set it


@dataclass
class Batch:
    source: list[SourceSample]
    target: list[TargetSample]
    domain: str | None = None  # the target's name

    def target_labels(self) -> list[PanopticLabel]:
        return [sample.label for sample in self.target if sample.label is not None]

    def split(self, limit: int) -> list["Batch"]:
        """Parts of at most `limit` images, each with its share of both domains. 0: one part."""
        size = max(1, limit // (2 if self.target else 1)) if limit else len(self.source)
        return [
            Batch(self.source[first : first + size], self.target[first : first + size], self.domain)
            for first in range(0, len(self.source), size)
        ]


def read_pair(record: Record) -> tuple[np.ndarray, PanopticLabel]:
    picture, label = read_picture(record["file_name"]), read_label(record)
    if picture.shape[:2] != label.size:
        raise UserError(
            f"{record['file_name']}: it is {picture.shape[1]}x{picture.shape[0]} as a viewer shows "
            f"it, but {record['pan_seg_file_name']} is {label.size[1]}x{label.size[0]}"
        )
    return picture, label


@dataclass(frozen=True)
class SampleReader:
    """With a random generator it gives a training crop; without, the whole picture."""

    views: Views
    classes: Classes

    def source(
        self, record: Record, rng: np.random.Generator | None = None, wanted: int | None = None
    ) -> SourceSample:
        """The crop holds a pixel of the class `wanted`, if one is given."""
        picture, label = read_pair(record)
        label, view = label.select(label.classes != LEFT_OUT), self._view(picture, rng)
        if rng is not None and wanted is not None:
            pixels = label.paint(label.classes == wanted, False).nonzero()
            y, x = pixels[rng.integers(len(pixels))].tolist()
            view = view.around(((y + 0.5) / label.size[0], (x + 0.5) / label.size[1]), rng)
        label = view.label(label)
        if self.classes.background is not None:
            label = label.append(torch.tensor([self.classes.background]))
            label = replace(label, ids=label.ids.masked_fill(label.ids == UNKNOWN, len(label)))
        return SourceSample(
            view.image(picture), label.merge_stuff(torch.tensor(self.classes.isthing))
        )

    def target(self, file: str, rng: np.random.Generator | None = None) -> TargetSample:
        picture = read_picture(file)
        whole, view = self._view(picture, None).image(picture), self._view(picture, rng)
        return TargetSample(file, whole, view, whole if rng is None else view.image(picture))

    def _view(self, picture: np.ndarray, rng: np.random.Generator | None) -> View:
        size = picture.shape[0], picture.shape[1]
        return self.views.whole(size) if rng is None else self.views.random(size, rng)
