"""A plain vision transformer, such as DINOv2, as a backbone.

Shapes: B images, P class and register tokens, h x w patches, D channels.
"""

import re
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from timm.layers import Attention
from timm.models import VisionTransformer
from torch import Tensor, nn

from ...utils.errors import UserError
from .timm_models import create_timm_model

PATCH = 16  # timm resamples a pretrained kernel of another size


class _BlockwiseAttention(Attention):
    """timm's plain attention as matrix products over blocks of queries that fit a CPU's cache.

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
    for module in model.modules():
        if type(module) is Attention:
            module.__class__ = _BlockwiseAttention


class VitBackbone(Backbone):
    """The transformer gives strides 16 and 32. A convolutional `detail` gives the finer ones."""

    def __init__(self, keys: CfgNode, pretrained: bool, detail: Backbone | None) -> None:
        """`keys` is `UDA.VIT`."""
        super().__init__()
        self.keys, self.detail = keys, detail
        self.vit: Any = create_timm_model(
            "UDA.VIT.NAME", keys.NAME, pretrained=pretrained, num_classes=0, patch_size=PATCH
        )
        if not isinstance(self.vit, VisionTransformer) or self.vit.pos_embed is None:
            raise UserError(f"UDA.VIT.NAME: {keys.NAME} is not a plain vision transformer")
        quicken_attention(self.vit)
        self.width, self.depth = self.vit.embed_dim, len(self.vit.blocks)
        for name, weight in self.vit.named_parameters():
            weight.requires_grad_(self._place(name) >= keys.FROZEN_SHARE * self.depth)
        self.taps = sorted({max(1, self.depth * quarters // 4) for quarters in (2, 3, 4)})
        shapes = detail.output_shape() if detail else {}
        self._out_feature_strides = {n: s.stride for n, s in shapes.items()}
        self._out_feature_strides |= {"patches": PATCH, "pooled": 2 * PATCH}
        self._out_feature_channels = {n: s.channels for n, s in shapes.items()}
        self._out_feature_channels |= {"patches": len(self.taps) * self.width, "pooled": self.width}
        self._out_features = list(self._out_feature_strides)

    def _place(self, name: str) -> int:
        """The block that a weight of the transformer counts as part of, from 0."""
        block = re.match(r"blocks\.(\d+)", name)
        return int(block[1]) if block else self.depth - 1 if name.startswith("norm.") else 0

    def rate_factor(self, name: str) -> float | None:
        """The factor of `SOLVER.BASE_LR` for one of our weights, if it is the transformer's."""
        if not name.startswith("vit."):
            return None
        below_top = self.depth - 1 - self._place(name.removeprefix("vit."))
        return float(self.keys.LR_FACTOR * self.keys.LAYER_DECAY**below_top)

    lr_factor = rate_factor

    def embed(self, images: Tensor) -> tuple[Tensor, Sequence[int]]:
        """(B, P + h w, D) tokens, and h and w. Unlike timm's, it traces to ONNX for any size."""
        vit = self.vit
        patches = vit.patch_embed.proj(images)
        grid, placed = patches.shape[2:], 0 if vit.no_embed_class else vit.num_prefix_tokens
        table = vit.pos_embed[:, placed:].unflatten(1, vit.patch_embed.grid_size)
        places = F.interpolate(table.permute(0, 3, 1, 2), grid, mode="bilinear")
        tokens = vit.patch_embed.norm(patches.flatten(2).transpose(1, 2))
        tokens = tokens + places.flatten(2).transpose(1, 2)
        if extra := [token for token in (vit.cls_token, vit.reg_token) if token is not None]:
            prefix = torch.cat(extra, 1) + (vit.pos_embed[:, :placed] if placed else 0)
            tokens = torch.cat([prefix.expand(images.shape[0], -1, -1), tokens], 1)
        return vit.norm_pre(tokens), grid

    def as_map(self, tokens: Tensor, grid: Sequence[int]) -> Tensor:
        """(B, D, h, w) from tokens that end in the patches."""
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
