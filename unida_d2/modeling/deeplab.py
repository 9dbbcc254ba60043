"""DeepLab v2 (Chen et al., TPAMI 2018), with the two heads that AdaptSegNet and ETM use."""

from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..utils.errors import UserError
from .backbones.folding import fold_norms
from .backbones.normalization import TimmInput, input_to_convert
from .backbones.timm_models import create_timm_model, wants_pretrained
from .inputs import InputSpec
from .semantic import SemanticNetwork

_DILATIONS_IN_PIXELS = (48, 96, 144, 192)  # 6, 12, 18 and 24 cells at stride 8


class AtrousHead(nn.Module):
    """Atrous spatial pyramid pooling: the sum of four dilated convolutions."""

    def __init__(self, inputs: int, classes: int, stride: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList()
        for rate in (pixels // stride for pixels in _DILATIONS_IN_PIXELS):
            branch = nn.Conv2d(inputs, classes, 3, padding=rate, dilation=rate)
            nn.init.normal_(branch.weight, std=0.01)
            self.branches.append(branch)

    def forward(self, features: Tensor) -> Tensor:
        return torch.stack([branch(features).float() for branch in self.branches]).sum(0)


@META_ARCH_REGISTRY.register()
class DeepLabV2(SemanticNetwork):
    class_layers = ("heads",)

    @configurable
    def __init__(
        self,
        *,
        backbone: Any,
        stride: int = 8,
        fixed_norm_scale: bool = True,
        convert_from: InputSpec | None = None,
        **kwargs: Any,
    ) -> None:
        """
        Args:
            backbone: a timm feature extractor whose outputs all have the stride `stride`.
            fixed_norm_scale: do not train BatchNorm's scale and shift.
            convert_from: see `TimmInput`.
            kwargs: the other arguments of `SemanticNetwork`.
        """
        widths = backbone.feature_info.channels()[::-1]  # the main head reads the last stage
        super().__init__(stride=stride, feature_widths=widths, align_corners=True, **kwargs)
        self.convert_input = TimmInput(backbone, convert_from)
        self.backbone = backbone
        for module in backbone.modules():
            if isinstance(module, nn.BatchNorm2d) and fixed_norm_scale:
                module.requires_grad_(False)
        self.heads = nn.ModuleList(AtrousHead(n, self.num_classes, stride) for n in widths)
        fold_norms(self)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.MODEL.DEEPLABV2
        if options.OUTPUT_STRIDE not in (8, 16):
            raise UserError("MODEL.DEEPLABV2.OUTPUT_STRIDE must be 8 or 16")
        return super().from_config(cfg) | {
            "backbone": create_timm_model(
                "UDA.TIMM.NAME",
                cfg.UDA.TIMM.NAME,
                features_only=True,
                out_indices=(-2, -1),
                output_stride=options.OUTPUT_STRIDE,
                pretrained=wants_pretrained(cfg),
            ),
            "stride": options.OUTPUT_STRIDE,
            "auxiliary_weight": options.AUXILIARY,
            "fixed_norm_scale": options.FIXED_NORM_SCALE,
            "convert_from": input_to_convert(cfg),
        }

    def features_and_logits(self, batch: Tensor) -> list[tuple[Tensor, Tensor]]:
        maps = self.backbone(self.convert_input(batch))[::-1]
        return [(x, head(x)) for head, x in zip(self.heads, maps, strict=True)]
