"""A timm model with several stages, as a Detectron2 backbone."""

import math
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone
from timm.layers import freeze_batch_norm_2d
from torch import Tensor

from ...utils.errors import UserError
from ..inputs import InputSpec
from .normalization import TimmInput, input_to_convert
from .timm_models import create_timm_model, wants_pretrained


class TimmBackbone(Backbone):
    """Returns each stage's features, named "level0", "level1" and so on."""

    @configurable
    def __init__(
        self,
        *,
        name: str,
        pretrained: bool = False,
        frozen_norm: bool = False,
        max_stride: int | None = None,
        convert_from: InputSpec | None = None,
    ) -> None:
        """Stages beyond `max_stride` are left out. See `TimmInput` for `convert_from`."""
        super().__init__()
        create = partial(create_timm_model, "UDA.TIMM.NAME", name, features_only=True)
        options = {}
        if max_stride:
            with torch.device("meta"):
                stages = create().feature_info
            pairs = zip(stages.out_indices, stages.reduction(), strict=True)
            options["out_indices"] = [index for index, stride in pairs if stride <= max_stride]
            if not options["out_indices"]:
                raise UserError(f"UDA.TIMM.NAME: {name} has no stage of stride {max_stride}")
        model = create(pretrained=pretrained, **options)
        self.convert_input = TimmInput(model, convert_from)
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

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "name": cfg.UDA.TIMM.NAME,
            "pretrained": wants_pretrained(cfg),
            "frozen_norm": cfg.UDA.TIMM.FROZEN_NORM,
            "convert_from": input_to_convert(cfg),
        }

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        images = self.convert_input(images)
        if self.input_scale != 1:
            images = F.interpolate(images, scale_factor=self.input_scale, mode="bilinear")
        maps = [m.permute(0, 3, 1, 2) if self.channels_last else m for m in self.model(images)]
        return dict(zip(self._out_features, maps, strict=True))
