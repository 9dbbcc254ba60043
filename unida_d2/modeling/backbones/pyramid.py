"""timm models as Detectron2 backbones, and a feature pyramid from any backbone."""

import math
from functools import partial

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone
from timm.layers import freeze_batch_norm_2d
from torch import Tensor

from ...utils.errors import UserError
from .timm_models import create_timm_model
from .vit import VitBackbone

STRIDES = (4, 8, 16, 32)


class TimmBackbone(Backbone):
    def __init__(self, keys: CfgNode, pretrained: bool, coarsest: int | None = None) -> None:
        """`keys` is `UDA.TIMM`. The stages beyond the stride `coarsest` are left out."""
        super().__init__()
        create = partial(create_timm_model, "UDA.TIMM.NAME", keys.NAME, features_only=True)
        options = {}
        if coarsest:
            with torch.device("meta"):
                stages = create().feature_info
            pairs = zip(stages.out_indices, stages.reduction(), strict=True)
            options["out_indices"] = [index for index, stride in pairs if stride <= coarsest]
            if not options["out_indices"]:
                raise UserError(f"UDA.TIMM.NAME: {keys.NAME} has no stage of stride {coarsest}")
        model = create(pretrained=pretrained, **options)
        self.model = freeze_batch_norm_2d(model) if keys.FROZEN_NORM else model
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
def build_unida_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    keys, vit = cfg.UDA.TIMM, cfg.UDA.VIT
    pretrained = keys.PRETRAINED and not cfg.MODEL.WEIGHTS
    if not vit.NAME:
        return TimmBackbone(keys, pretrained)
    detailed = keys.NAME and cfg.MODEL.UNIDAFORMER.HEAD != "eomt"
    return VitBackbone(vit, pretrained, TimmBackbone(keys, pretrained, 8) if detailed else None)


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
