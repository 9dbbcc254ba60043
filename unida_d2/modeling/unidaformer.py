"""The `UniDAformer` meta-architecture: a backbone, and a head with one query per segment."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import BACKBONE_REGISTRY, META_ARCH_REGISTRY, Backbone, build_backbone
from torch import Tensor

from ..data.classes import Classes
from ..data.source import source_classes
from ..errors import UserError, check_choice
from ..structures import NetworkOutput, PanopticLabel, Size
from .backbone import STRIDES, pyramid, pyramid_names
from .detr import DetrHead
from .detr_weights import load_detector
from .loss import HungarianLoss, Queries
from .mask_decoder import MaskDecoderHead
from .network import Memory, Network, autocast
from .postprocess import OUTPUTS, detectron2_outputs, merge_queries

HEADS: dict[str, type[MaskDecoderHead | DetrHead]] = {
    "mask_decoder": MaskDecoderHead,
    "detr": DetrHead,
}


@META_ARCH_REGISTRY.register()
class UniDAformer(Network):
    backbone: Backbone
    pixel_mean: Tensor
    pixel_std: Tensor
    isthing: Tensor

    def __init__(self, cfg: CfgNode, classes: Classes | None = None) -> None:
        """`classes` default to those of `DATASETS.TRAIN`."""
        super().__init__()
        self.keys = keys = cfg.MODEL.UNIDAFORMER
        check_choice("MODEL.UNIDAFORMER.HEAD", keys.HEAD, HEADS)
        check_choice("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, dict(iter(BACKBONE_REGISTRY)))
        check_choice("INPUT.FORMAT", cfg.INPUT.FORMAT, ("RGB", "BGR"))
        if keys.WIDTH % math.lcm(4, keys.NUM_HEADS):
            raise UserError("MODEL.UNIDAFORMER.WIDTH must be a multiple of 4 and of NUM_HEADS")
        self.classes = classes or source_classes(cfg)
        self.bgr, self.precision = cfg.INPUT.FORMAT == "BGR", cfg.UDA.PRECISION

        self.backbone = build_backbone(cfg)
        shapes = self.backbone.output_shape()
        channels = [shapes[name].channels for name in pyramid_names(shapes)]
        self.head = HEADS[keys.HEAD](keys, channels, len(self.classes.isthing))
        self.feature_width = self.head.feature_width
        self.divisor = math.lcm(STRIDES[-1], self.backbone.size_divisibility or 1)
        self.loss = HungarianLoss(keys.LOSS)
        if keys.HEAD == "detr" and keys.DETR.PRETRAINED and not cfg.MODEL.WEIGHTS:
            load_detector(keys.DETR.PRETRAINED, self.backbone, self.head)

        for name, values in (
            ("pixel_mean", cfg.MODEL.PIXEL_MEAN),
            ("pixel_std", cfg.MODEL.PIXEL_STD),
        ):
            self.register_buffer(name, torch.tensor(values).float().view(3, 1, 1), persistent=False)
        self.register_buffer("isthing", torch.tensor(self.classes.isthing), persistent=False)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> "QueryOutput":
        sizes = [(image.shape[1], image.shape[2]) for image in images]
        height, width = (
            math.ceil(max(n) / self.divisor) * self.divisor for n in zip(*sizes, strict=True)
        )
        batch = self.pixel_mean.new_zeros(len(images), height, width, 3).permute(0, 3, 1, 2)
        for slot, image, (rows, columns) in zip(batch, images, sizes, strict=True):
            image = self._swap_channels(image.to(self.device))
            slot[:, :rows, :columns] = (image - self.pixel_mean) / self.pixel_std
        with autocast(self.device, self.precision):
            queries, features, dense_logits = self.head(
                pyramid(self.backbone, batch), sizes, memory
            )
        return QueryOutput(self, queries, features, height // features.shape[2], dense_logits)

    def forward(
        self, batched_inputs: Sequence[dict[str, Any]], outputs: Sequence[str] = OUTPUTS
    ) -> dict[str, Tensor] | list[dict[str, Any]]:
        """Detectron2's interface. Each input has an "image" in `INPUT.FORMAT`.

        In training it also has a "label" (a `PanopticLabel`), and the result is the losses.
        Otherwise the result has `outputs` per image, at its "height" and "width" if given.
        Images are then run one by one, so that none's result depends on the others.
        """
        images = [self._swap_channels(x["image"]) for x in batched_inputs]
        if self.training:
            return self.run(images).losses([x["label"] for x in batched_inputs])
        results = []
        for x, image in zip(batched_inputs, images, strict=True):
            size = x.get("height", image.shape[1]), x.get("width", image.shape[2])
            results.append(detectron2_outputs(self.predict(image, size), self.classes, outputs))
        return results

    def _swap_channels(self, image: Tensor) -> Tensor:
        """Between RGB and `INPUT.FORMAT`, either way."""
        return image.flip(0) if self.bgr else image


@dataclass
class QueryOutput(NetworkOutput):
    network: UniDAformer
    images: list[Queries]
    feature_maps: Tensor  # (B, D, h, w)
    feature_stride: int
    dense: Tensor  # (B, C, H / 4, W / 4)

    def __getitem__(self, images: slice) -> "QueryOutput":
        features, dense = self.feature_maps[images], self.dense[images]
        return QueryOutput(self.network, self.images[images], features, self.feature_stride, dense)

    def losses(self, labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        return self.network.loss(self.images, labels)

    def features(self) -> list[Tensor]:
        cells = ([math.ceil(n / self.feature_stride) for n in image.size] for image in self.images)
        return [x[:, :h, :w] for x, (h, w) in zip(self.feature_maps, cells, strict=True)]

    def dense_logits(self) -> list[Tensor]:
        return [self.dense]

    @torch.no_grad()
    def predict(
        self, sizes: Sequence[Size] | None = None, threshold: float | None = None
    ) -> list[PanopticLabel]:
        keys = self.network.keys
        threshold = keys.SCORE_THRESHOLD if threshold is None else threshold
        return [
            merge_queries(image, size, self.network.isthing, keys, threshold)
            for image, size in zip(self.images, sizes or [i.size for i in self.images], strict=True)
        ]
