"""The `UniDAformer` meta-architecture: a backbone, and a head from `HEAD_REGISTRY`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY, Backbone
from torch import Tensor

from ...continual.memory import Memory, Site
from ...structures import NetworkOutput, PanopticLabel, Size
from ..backbones.folding import fold_norms
from ..backbones.pyramid import STRIDES
from ..network import Network
from ..traced import OnnxModule, TracedSegments, pad_to_multiple
from .head import HEAD_REGISTRY, Head


@META_ARCH_REGISTRY.register()
class UniDAformer(Network):
    backbone: Backbone

    @configurable
    def __init__(self, *, backbone: Backbone, head: Head, **kwargs: Any) -> None:
        """The other arguments are those of `Network`."""
        super().__init__(**kwargs)
        self.backbone, self.head = backbone, head
        self.divisor = math.lcm(STRIDES[-1], backbone.size_divisibility or 1)
        self.feature_width, self.dense_widths = head.feature_width, [self.num_classes]
        self.memory_sites = [Site(head.memory_width, head.memory_width)]
        self.class_layers = tuple(f"head.{name}" for name in head.class_layers)
        fold_norms(self)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        head_type = HEAD_REGISTRY.get(cfg.MODEL.UNIDAFORMER.HEAD)
        arguments = super().from_config(cfg)
        backbone = head_type.build_backbone(cfg)
        head = head_type(cfg, backbone, arguments["classes"])
        return arguments | {"backbone": backbone, "head": head}

    def set_progress(self, fraction: float) -> None:
        self.head.set_progress(fraction)

    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> "UniDAformerOutput":
        batch, sizes = self.batch(images, self.divisor)
        with self.autocast():
            maps = self.head.encode(self.backbone, batch)
            per_image, features, dense_logits = self.head(maps, sizes, memory)
        stride = batch.shape[2] // features.shape[2]
        return UniDAformerOutput(self, sizes, per_image, features, stride, dense_logits, maps)

    def onnx_module(self, memory: Memory | None) -> OnnxModule:
        return _UniDAformerOnnxModule(self, memory)


@dataclass
class UniDAformerOutput(NetworkOutput):
    network: UniDAformer
    sizes: list[Size]
    images: Sequence[Any]  # `HeadOutput.images`
    feature_maps: Tensor  # (B, D, h, w)
    feature_stride: int
    dense: Tensor  # (B, C, H / 4, W / 4)
    maps: list[Tensor]  # the result of `Head.encode`

    def __getitem__(self, images: slice) -> "UniDAformerOutput":
        return replace(
            self,
            sizes=self.sizes[images],
            images=self.images[images],
            feature_maps=self.feature_maps[images],
            dense=self.dense[images],
            maps=[x[images] for x in self.maps],
        )

    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        return self.network.head.losses(self.images, labels)

    def features(self) -> list[Tensor]:
        cells = ([math.ceil(n / self.feature_stride) for n in size] for size in self.sizes)
        return [x[:, :h, :w] for x, (h, w) in zip(self.feature_maps, cells, strict=True)]

    def dense_logits(self, with_memory: bool = True) -> list[Tensor]:
        if with_memory:
            return [self.dense]
        with self.network.autocast():
            return [self.network.head.dense_logits(self.maps, self.sizes)]

    @torch.no_grad()
    def predict(
        self, sizes: Sequence[Size] | None = None, threshold: float | None = None
    ) -> list[PanopticLabel]:
        pairs = zip(self.images, sizes or self.sizes, strict=True)
        return [self.network.head.predict(image, size, threshold) for image, size in pairs]


class _UniDAformerOnnxModule(OnnxModule):
    def __init__(self, network: UniDAformer, memory: Memory | None) -> None:
        super().__init__()
        self.network, self.memory = network, memory

    def forward(self, image: Tensor, image_size: Tensor, size: Tensor) -> TracedSegments:
        network, head = self.network, self.network.head
        maps = head.encode(network.backbone, pad_to_multiple(image, image_size, network.divisor))
        (output,), *_ = head(maps, image_size[None], self.memory)
        return head.traced_segments(output, image_size, size)

    def reference_logits(self, output: NetworkOutput) -> Tensor:
        assert isinstance(output, UniDAformerOutput)
        return self.network.head.traced_logits(output.images[0])
