"""timm models as Detectron2 backbones, and a feature pyramid from any backbone."""

import math
from typing import Any

import timm
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from timm.layers import freeze_batch_norm_2d
from torch import Tensor

from ..errors import blame

STRIDES = (4, 8, 16, 32)
# Swin and ViT must be told to take any size, each in its own word. Other models reject both.
_ANY_SIZE: list[dict[str, Any]] = [{"strict_img_size": False}, {"dynamic_img_size": True}]


def create_timm_model(key: str, name: str, **options: Any) -> Any:
    """A timm model that takes images of any size. `key` is the config key that named it."""
    with blame(f"{key}: cannot load {name!r}", Exception):
        for any_size in _ANY_SIZE:
            try:
                return timm.create_model(name, **options, **any_size)
            except TypeError:
                continue
        return timm.create_model(name, **options)


class TimmBackbone(Backbone):
    def __init__(self, name: str, pretrained: bool, frozen_norm: bool = False) -> None:
        super().__init__()
        model = create_timm_model("UDA.TIMM.NAME", name, features_only=True, pretrained=pretrained)
        self.model = freeze_batch_norm_2d(model) if frozen_norm else model
        self.channels_last = getattr(model, "output_fmt", "NCHW") == "NHWC"
        reductions = model.feature_info.reduction()
        strides = [2 ** round(math.log2(reduction)) for reduction in reductions]
        # With 14-pixel patches, the input is shrunk so that a patch covers 16 pixels.
        self.input_scale = reductions[-1] / strides[-1]
        self._out_features = [f"level{i}" for i in range(len(strides))]
        self._out_feature_strides = dict(zip(self._out_features, strides, strict=True))
        self._out_feature_channels = dict(
            zip(self._out_features, model.feature_info.channels(), strict=True)
        )

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if self.input_scale != 1:
            images = F.interpolate(images, scale_factor=self.input_scale, mode="bilinear")
        maps = [m.permute(0, 3, 1, 2) if self.channels_last else m for m in self.model(images)]
        return dict(zip(self._out_features, maps, strict=True))


@BACKBONE_REGISTRY.register()
def build_unida_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> TimmBackbone:
    keys = cfg.UDA.TIMM
    return TimmBackbone(keys.NAME, keys.PRETRAINED and not cfg.MODEL.WEIGHTS, keys.FROZEN_NORM)


def pyramid_names(shapes: dict[str, ShapeSpec]) -> list[str]:
    """For each of `STRIDES`, the backbone's deepest output among those nearest in stride."""
    return [
        min(reversed(shapes), key=lambda name: abs(math.log2(shapes[name].stride / stride)))
        for stride in STRIDES
    ]


def pyramid(backbone: Backbone, images: Tensor) -> list[Tensor]:
    """One map per stride in `STRIDES`, resized where the backbone has none of that stride."""
    maps, levels = backbone(images), []
    for name, stride in zip(pyramid_names(backbone.output_shape()), STRIDES, strict=True):
        level, size = maps[name], (images.shape[2] // stride, images.shape[3] // stride)
        levels.append(
            level if level.shape[2:] == size else F.interpolate(level, size, mode="bilinear")
        )
    return levels
