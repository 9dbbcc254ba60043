"""The base class of networks that only classify pixels, and their output.

Shapes: B images, h x w feature cells, D feature channels, C classes.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import configurable
from torch import Tensor

from ..continual.memory import Memory, Site
from ..structures import UNKNOWN, NetworkOutput, PanopticLabel, Size
from ..utils.errors import UserError
from .network import Network
from .pixel_logits import channel_probabilities, most_likely, pixel_loss
from .traced import OnnxModule, TracedSegments, areas_and_sums, pad_to_multiple, traced_enlarge


class SemanticNetwork(Network):
    """A network that predicts one segment per class, for things as well as stuff.

    A subclass builds its layers and implements `features_and_logits`. It inherits the loss,
    prediction, memories and ONNX export.
    """

    @configurable
    def __init__(
        self,
        *,
        stride: int,
        feature_widths: Sequence[int],
        size_divisibility: int = 1,
        auxiliary_weight: float = 0.1,
        align_corners: bool = False,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            stride: pixels per cell of the features and the logits.
            feature_widths: the feature channels of each head, the main head first.
            size_divisibility: the batch is padded to a multiple of this, as a U-Net needs.
            auxiliary_weight: the loss weight of each head after the first.
            align_corners: stretch the logits over the image from corner to corner, as DeepLab
                does. Otherwise images are padded to a multiple of `stride`.
            kwargs: the arguments of `Network`.
        """
        super().__init__(**kwargs)
        self.stride, self.align_corners = stride, align_corners
        self.divisor = math.lcm(size_divisibility, 1 if align_corners else stride)
        self.auxiliary_weight = auxiliary_weight
        self.feature_width = feature_widths[0]
        self.dense_widths = [self.num_classes] * len(feature_widths)
        self.memory_sites = [Site(width, self.num_classes, 0.01) for width in feature_widths]

    @abstractmethod
    def features_and_logits(self, batch: Tensor) -> Sequence[tuple[Tensor, Tensor]]:
        """Return each head's (B, D, h, w) features and (B, C, h, w) logits for a normalised batch.

        The main head comes first. Any others only add to the loss.
        """

    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> "SemanticOutput":
        batch, sizes = self.batch(images, self.divisor)
        output = self.run_batch(batch, sizes, memory)
        expected = (self.num_classes, *(n // self.stride for n in batch.shape[2:]))
        if not self.align_corners and (found := tuple(output.logits[0].shape[1:])) != expected:
            raise UserError(
                f"{type(self).__name__} gave logits of shape {found}, "
                f"but its classes and its stride of {self.stride} need {expected}"
            )
        return output

    def run_batch(
        self, batch: Tensor, sizes: list[Size], memory: Memory | None
    ) -> "SemanticOutput":
        """Run on the result of `Network.batch`. As in ETM, a memory adds to the logits."""
        with self.autocast():
            heads = self.features_and_logits(batch)
            plain = logits = [x.float() for _, x in heads]
            if memory is not None:
                logits = [plain[site] + memory(x, site) for site, (x, _) in enumerate(heads)]
        return SemanticOutput(self, sizes, heads[0][0], logits, plain)

    def onnx_module(self, memory: Memory | None) -> OnnxModule:
        return _SemanticOnnxModule(self, memory)


@dataclass
class SemanticOutput(NetworkOutput):
    network: SemanticNetwork
    sizes: list[Size]
    feature_maps: Tensor  # (B, D, h, w) of the main head
    logits: list[Tensor]  # (B, C, h, w) for each head
    logits_without_memory: list[Tensor]

    def __post_init__(self) -> None:
        self.dense_stride = self.network.stride

    def __getitem__(self, images: slice) -> "SemanticOutput":
        logits = ([x[images] for x in heads] for heads in (self.logits, self.logits_without_memory))
        return SemanticOutput(self.network, self.sizes[images], self.feature_maps[images], *logits)

    def _without_padding(self, maps: Tensor, size: Size) -> Tensor:
        rows, columns = (math.ceil(n / self.dense_stride) for n in size)
        return maps[:, :rows, :columns]

    def enlarge(self, logits: Tensor, image_size: Size, size: Size) -> Tensor:
        if not self.network.align_corners:
            return super().enlarge(logits, image_size, size)
        cells = self._without_padding(logits, image_size)[None].contiguous()
        return F.interpolate(cells, size, mode="bilinear", align_corners=True)[0]

    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        network = self.network
        labels = [label.to(network.device) for label in labels]
        channels = torch.arange(network.num_classes, device=network.device)
        main, *others = (pixel_loss(head, labels, channels) for head in self.pixel_logits())
        losses = {"loss_sem_seg": main}
        if others:
            losses["loss_auxiliary"] = network.auxiliary_weight * sum(others[1:], others[0])
        return losses

    def features(self) -> list[Tensor]:
        return list(map(self._without_padding, self.feature_maps, self.sizes))

    def dense_logits(self, with_memory: bool = True) -> list[Tensor]:
        return self.logits if with_memory else self.logits_without_memory

    @torch.no_grad()
    def predict(
        self, sizes: Sequence[Size] | None = None, threshold: float | None = None
    ) -> list[PanopticLabel]:
        labels = []
        for logits, own, size in zip(self.logits[0], self.sizes, sizes or self.sizes, strict=True):
            enlarge = partial(self.enlarge, image_size=own, size=size)
            classes, confidence = most_likely(logits, enlarge, size)
            probs = channel_probabilities(self._without_padding(logits, own), classes)
            label = PanopticLabel.of(
                classes + 1, range(len(probs)), probs=probs, confidence=confidence
            )
            if threshold:
                unsure = confidence <= threshold
                label.ids.masked_fill_(unsure, UNKNOWN)
                confidence.masked_fill_(unsure, 0)
                label = replace(label, fallback_classes=classes)
            labels.append(label.drop_empty())
        return labels


class _SemanticOnnxModule(OnnxModule):
    dynamic_logit_axes = ((1, "rows"), (2, "columns"))

    def __init__(self, network: SemanticNetwork, memory: Memory | None) -> None:
        super().__init__()
        self.network, self.memory = network, memory

    def forward(self, image: Tensor, image_size: Tensor, size: Tensor) -> TracedSegments:
        network = self.network
        batch = pad_to_multiple(image, image_size, network.divisor)
        logits = network.run_batch(batch, [], self.memory).logits[0]
        if network.align_corners:
            sides: Any = [size[0], size[1]]
            planes = F.interpolate(logits, sides, mode="bilinear", align_corners=True)[0]
        else:
            planes = traced_enlarge(logits[0], network.stride, image_size, size)
        confidence, best = planes.softmax(0).max(0)
        classes = torch.arange(network.num_classes)
        areas, sums = areas_and_sums(best + 1, confidence, classes)
        return TracedSegments(best + 1, classes, sums / areas.clamp(min=1), areas > 0, logits[0])

    def reference_logits(self, output: NetworkOutput) -> Tensor:
        return output.dense_logits()[0][0]
