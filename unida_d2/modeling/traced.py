"""The interface of a network's ONNX form, and operations that trace to ONNX at any image size.

Sizes are tensors here, since a trace would take Python numbers for constants.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..structures import NetworkOutput


class TracedSegments(NamedTuple):
    """K candidate segments of one image. The caller drops the unwanted ones and merges stuff."""

    ids: Tensor  # (H, W) k + 1 at the pixels of row k, and 0 at those of no row
    classes: Tensor  # (K,)
    scores: Tensor  # (K,)
    keep: Tensor  # (K,) bool
    logits: Tensor  # the network's raw output, which the export compares with its own


class OnnxModule(nn.Module, ABC):
    """A network's prediction for one image, without loops that depend on the data."""

    dynamic_logit_axes: tuple[tuple[int, str], ...] = ()  # those that depend on the image's size

    @abstractmethod
    def forward(self, image: Tensor, image_size: Tensor, size: Tensor) -> TracedSegments:
        """Predict at `size` from a normalised, unpadded (1, C, h, w) image of `image_size`."""

    @abstractmethod
    def reference_logits(self, output: NetworkOutput) -> Tensor:
        """Return what `TracedSegments.logits` should equal, from `Network.run` on one image."""


def absent_input(graph: Any) -> Any:
    """Return the placeholder for an optional input of an ONNX operator."""
    return graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())


class _Scale(torch.autograd.Function):
    """Bilinear `interpolate`, with scale factors that are known only when the graph runs."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, factors: Tensor) -> Tensor:
        return F.interpolate(maps, scale_factor=factors[2:].tolist(), mode="bilinear")

    @staticmethod
    def symbolic(graph: Any, maps: Any, factors: Any) -> Any:
        resized = graph.op("Resize", maps, absent_input(graph), factors, mode_s="linear")
        return resized.setType(maps.type().with_sizes([None] * 4))


def pad_to_multiple(image: Tensor, image_size: Tensor, divisor: int) -> Tensor:
    """Pad at the right and the bottom, as `Network.batch` does."""
    padding = (image_size + divisor - 1) // divisor * divisor - image_size
    return F.pad(image, [0, padding[1], 0, padding[0]])  # type: ignore[list-item]


def traced_enlarge(maps: Tensor, stride: int, image_size: Tensor, size: Tensor) -> Tensor:
    """The traceable form of `structures.enlarge`."""
    cells = (image_size + stride - 1) // stride
    factors = stride * size.float() / image_size.float() * (1 + 3e-7)
    # Like torch, onnxruntime copies maps whose size would not change, whatever the factors.
    copied = ((cells * factors).long() == cells) & (stride * size != image_size)
    lengths = torch.where(copied, image_size, cells)
    rows, columns = (torch.minimum(torch.arange(lengths[i]), cells[i] - 1) for i in (0, 1))  # type: ignore[call-overload]
    maps = maps.index_select(1, rows).index_select(2, columns)
    enlarged = _Scale.apply(maps[None], torch.cat([torch.ones(2), factors]))
    return enlarged[0, :, : size[0], : size[1]]


def neighbour_cells(
    old: int | Tensor, new: int | Tensor, stride: int, device: torch.device | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """Return what `structures.enlarge` interpolates between along one axis, for each new pixel.

    These are the cell before it, the cell after it, and the weight of the latter.
    """
    centres = torch.arange(new, device=device).double() + 0.5  # type: ignore[arg-type]
    last = (old + stride - 1) // stride - 1
    places = (centres * old / (stride * new) - 0.5).clamp(min=0).clamp(max=last)
    return places.long(), places.ceil().long(), (places - places.floor()).float()


def areas_and_sums(ids: Tensor, values: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's number of pixels in `ids`, and the sum of their (H, W) `values`."""
    # Each line of pixels has sums of its own, since float32 cannot count to many millions.
    zeros, ids = values.new_zeros(ids.shape[0], classes.shape[0] + 1), ids.long()
    areas, sums = (
        zeros.scatter_add(1, ids, x).sum(0)[1:] for x in (torch.ones_like(values), values)
    )
    return areas, sums
