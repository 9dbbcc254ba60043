"""A plain vision transformer, such as DINOv2, as a backbone.

Shapes: B images, P class and register tokens, h x w patches, D channels.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone
from timm.layers import Attention
from timm.models import VisionTransformer
from torch import Tensor, nn

from ...utils.errors import UserError
from ..inputs import InputSpec
from .normalization import TimmInput, input_to_convert
from .timm_backbone import TimmBackbone
from .timm_models import create_timm_model, wants_pretrained

PATCH = 16  # timm resamples a pretrained kernel of another size


class _BlockwiseAttention(Attention):
    """Computes timm's attention in blocks of queries that fit a CPU's cache.

    In bfloat16 on a CPU, this takes as little as half the time of torch's fused attention.
    """

    BLOCK = 512

    def forward(
        self, x: Tensor, attn_mask: Tensor | None = None, *args: Any, **more: Any
    ) -> Tensor:
        if attn_mask is not None or x.device.type != "cpu" or not torch.is_autocast_enabled("cpu"):
            return super().forward(x, attn_mask, *args, **more)
        q, k, v = self.qkv(x).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        q, k = self.q_norm(q) * self.scale, self.k_norm(k)
        heads = zip(*(part.flatten(0, 1).contiguous() for part in (q, k, v)), strict=True)
        blocks = [(some @ k.T).softmax(1) @ v for q, k, v in heads for some in q.split(self.BLOCK)]
        return self.proj(self.norm(torch.cat(blocks).view(v.shape).transpose(1, 2).flatten(2)))


def quicken_attention(model: nn.Module) -> None:
    """Make the attention layers of a timm model faster in bfloat16 on a CPU."""
    for module in model.modules():
        if type(module) is Attention:
            module.__class__ = _BlockwiseAttention


class VitBackbone(Backbone):
    """The transformer gives strides 16 and 32. A convolutional `detail` gives the finer ones."""

    @configurable
    def __init__(
        self,
        *,
        name: str,
        pretrained: bool = False,
        detail: Backbone | None = None,
        frozen_share: float = 0.0,
        lr_factor: float = 0.2,
        layer_decay: float = 0.8,
        convert_from: InputSpec | None = None,
    ) -> None:
        """See the keys of `UDA.VIT` with the same names, and `TimmInput` for `convert_from`."""
        super().__init__()
        self.detail, self.top_lr_factor, self.layer_decay = detail, lr_factor, layer_decay
        self.vit: Any = create_timm_model(
            "UDA.VIT.NAME", name, pretrained=pretrained, num_classes=0, patch_size=PATCH
        )
        if not isinstance(self.vit, VisionTransformer) or self.vit.pos_embed is None:
            raise UserError(f"UDA.VIT.NAME: {name} is not a plain vision transformer")
        self.convert_input = TimmInput(self.vit, convert_from)
        quicken_attention(self.vit)
        self.width, self.depth = self.vit.embed_dim, len(self.vit.blocks)
        for key, weight in self.vit.named_parameters():
            weight.requires_grad_(self._block_of(key) >= frozen_share * self.depth)
        self.taps = sorted({max(1, self.depth * quarters // 4) for quarters in (2, 3, 4)})
        shapes = detail.output_shape() if detail else {}
        self._out_feature_strides = {n: s.stride for n, s in shapes.items()}
        self._out_feature_strides |= {"patches": PATCH, "pooled": 2 * PATCH}
        self._out_feature_channels = {n: s.channels for n, s in shapes.items()}
        self._out_feature_channels |= {"patches": len(self.taps) * self.width, "pooled": self.width}
        self._out_features = list(self._out_feature_strides)

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        options = cfg.UDA.VIT
        return {
            "name": options.NAME,
            "pretrained": wants_pretrained(cfg),
            "detail": TimmBackbone(cfg, max_stride=8) if cfg.UDA.TIMM.NAME else None,
            "frozen_share": options.FROZEN_SHARE,
            "lr_factor": options.LR_FACTOR,
            "layer_decay": options.LAYER_DECAY,
            "convert_from": input_to_convert(cfg),
        }

    def _block_of(self, name: str) -> int:
        """Return the index of the block that a weight of the transformer is counted with."""
        block = re.match(r"blocks\.(\d+)", name)
        return int(block[1]) if block else self.depth - 1 if name.startswith("norm.") else 0

    def lr_factor(self, name: str) -> float | None:
        """Return a weight's factor of `SOLVER.BASE_LR`, or None if it is not the transformer's."""
        if not name.startswith("vit."):
            return None
        below_top = self.depth - 1 - self._block_of(name.removeprefix("vit."))
        return float(self.top_lr_factor * self.layer_decay**below_top)

    def embed(self, images: Tensor) -> tuple[Tensor, Sequence[int]]:
        """Return (B, P + h w, D) tokens and (h, w). Unlike timm's code, it traces at any size."""
        vit = self.vit
        patches = vit.patch_embed.proj(self.convert_input(images))
        grid, prefix_positions = (
            patches.shape[2:],
            0 if vit.no_embed_class else vit.num_prefix_tokens,
        )
        table = vit.pos_embed[:, prefix_positions:].unflatten(1, vit.patch_embed.grid_size)
        positions = F.interpolate(table.permute(0, 3, 1, 2), grid, mode="bilinear")
        tokens = vit.patch_embed.norm(patches.flatten(2).transpose(1, 2))
        tokens = tokens + positions.flatten(2).transpose(1, 2)
        if extra := [token for token in (vit.cls_token, vit.reg_token) if token is not None]:
            prefix = torch.cat(extra, 1) + (
                vit.pos_embed[:, :prefix_positions] if prefix_positions else 0
            )
            tokens = torch.cat([prefix.expand(images.shape[0], -1, -1), tokens], 1)
        return vit.norm_pre(tokens), grid

    def as_map(self, tokens: Tensor, grid: Sequence[int]) -> Tensor:
        """Reshape the last h w tokens, which are the patches, to (B, D, h, w)."""
        patches = tokens[:, -grid[0] * grid[1] :]
        return patches.reshape(-1, grid[0], grid[1], self.width).permute(0, 3, 1, 2)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        tokens, grid = self.embed(images)
        maps = []
        for number, block in enumerate(self.vit.blocks, 1):
            tokens = block(tokens)
            if number in self.taps:
                maps.append(self.as_map(self.vit.norm(tokens), grid))
        fine = self.detail(images) if self.detail else {}
        return fine | {"patches": torch.cat(maps, 1), "pooled": F.avg_pool2d(maps[-1], 2)}
