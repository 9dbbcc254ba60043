"""Applies a look to samples."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle

import numpy as np
import torch
from torch import Tensor

from ...data.loading.samples import Sample
from ...data.loading.streams import Stream
from .looks import LOOKS, match_grain


@dataclass(frozen=True)
class Style:
    look: str = "none"  # in `LOOKS`
    grain: bool = False  # whether the target's noise or blur is matched afterwards

    def __str__(self) -> str:
        return self.look + " + grain" * self.grain

    def apply(self, source: Sample, target: Sample) -> Sample:
        """Return the source sample in the look of the target's whole picture."""
        if self == Style():
            return source
        crop, whole = _array(source.image), _array(target.uncropped)
        window = _array(source.view.image(whole))
        pixels = LOOKS[self.look](crop, whole, window)
        if self.grain:
            pixels = match_grain(pixels, window)
        image = torch.from_numpy(pixels).float().round().clamp(0, 255).byte()
        return replace(source, image=image.permute(2, 0, 1))


def _array(image: Tensor) -> np.ndarray:
    return np.ascontiguousarray(image.permute(1, 2, 0).numpy())


@dataclass(frozen=True, kw_only=True)
class RestyledStream(Stream):
    """A source whose whole pictures are in a target's look."""

    style: Style
    target: Stream

    @classmethod
    def of(cls, source: Stream, style: Style, target: Stream) -> "RestyledStream":
        fields = {name: getattr(source, name) for name in Stream.__dataclass_fields__}
        return cls(**fields, style=style, target=target)

    def uncropped(self, count: int, shard: bool = False) -> Iterator[Sample]:
        targets = cycle(self.target.uncropped(count))
        return map(self.style.apply, super().uncropped(count, shard), targets)
