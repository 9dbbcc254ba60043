"""The `UniDAformer` meta-architecture: a backbone, and a head with one query per segment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, Backbone, build_backbone
from torch import Tensor

from ...continual.memory import Memory, Site
from ...structures import NetworkOutput, PanopticLabel, Size
from ...utils.errors import UserError, check_choice
from ..backbones.folding import fold_norms
from ..backbones.pyramid import STRIDES, pyramid, pyramid_names
from ..network import Network
from ..postprocess import merge_queries
from .detr import DetrHead
from .detr_weights import load_detector
from .eomt import EomtHead
from .loss import HungarianLoss, Queries
from .mask_decoder import MaskDecoderHead

HEADS = ("mask_decoder", "detr", "eomt")


@META_ARCH_REGISTRY.register()
class UniDAformer(Network):
    backbone: Backbone
    head: MaskDecoderHead | DetrHead | EomtHead
    isthing: Tensor
    class_layers = ("head.classifier", "head.dense_classifier")

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__(cfg)
        self.keys = keys = cfg.MODEL.UNIDAFORMER
        check_choice("MODEL.UNIDAFORMER.HEAD", keys.HEAD, HEADS)
        check_choice("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, dict(iter(BACKBONE_REGISTRY)))
        if keys.WIDTH % math.lcm(4, keys.NUM_HEADS):
            raise UserError("MODEL.UNIDAFORMER.WIDTH must be a multiple of 4 and of NUM_HEADS")

        self.backbone = build_backbone(cfg)
        shapes, count = self.backbone.output_shape(), len(self.classes.isthing)
        channels = [shapes[name].channels for name in pyramid_names(shapes)]
        if keys.HEAD == "eomt":
            self.head = EomtHead(keys, self.backbone, count)
        else:
            kind = DetrHead if keys.HEAD == "detr" else MaskDecoderHead
            self.head = kind(keys, channels, count)
        self.feature_width = self.head.feature_width
        self.divisor = math.lcm(STRIDES[-1], self.backbone.size_divisibility or 1)
        self.loss = HungarianLoss(keys.LOSS)
        if keys.HEAD == "detr" and keys.DETR.PRETRAINED and not cfg.MODEL.WEIGHTS:
            load_detector(keys.DETR.PRETRAINED, self.backbone, self.head)

        self.dense_widths = [count]
        width = self.feature_width if keys.HEAD == "eomt" else keys.WIDTH
        self.memory_sites = [Site(width, width)]
        self.register_buffer("isthing", torch.tensor(self.classes.isthing), persistent=False)
        fold_norms(self)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def set_progress(self, share: float) -> None:
        if isinstance(self.head, EomtHead):
            self.head.progress = share

    def encode(self, batch: Tensor) -> list[Tensor]:
        """What the head takes from the backbone."""
        if isinstance(self.head, EomtHead):
            return self.head.encode(batch)
        return pyramid(self.backbone, batch)

    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> "QueryOutput":
        batch, sizes = self.batch(images, self.divisor)
        with self.autocast():
            maps = self.encode(batch)
            queries, features, dense_logits = self.head(maps, sizes, memory)
        stride = batch.shape[2] // features.shape[2]
        return QueryOutput(self, sizes, queries, features, stride, dense_logits, maps)


@dataclass
class QueryOutput(NetworkOutput):
    network: UniDAformer
    sizes: list[Size]
    images: list[Queries]
    feature_maps: Tensor  # (B, D, h, w)
    feature_stride: int
    dense: Tensor  # (B, C, H / 4, W / 4)
    maps: list[Tensor]  # the backbone's

    def __getitem__(self, images: slice) -> "QueryOutput":
        return replace(
            self,
            sizes=self.sizes[images],
            images=self.images[images],
            feature_maps=self.feature_maps[images],
            dense=self.dense[images],
            maps=[x[images] for x in self.maps],
        )

    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        return self.network.loss(self.images, labels)

    def features(self) -> list[Tensor]:
        cells = ([math.ceil(n / self.feature_stride) for n in image.size] for image in self.images)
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
        keys = self.network.keys
        threshold = keys.SCORE_THRESHOLD if threshold is None else threshold
        return [
            merge_queries(image, size, self.network.isthing, keys, threshold)
            for image, size in zip(self.images, sizes or self.sizes, strict=True)
        ]
