"""Transformer layers for the heads. Parameters are named as in Hugging Face's DETR files.

Shapes: B images, Q queries, N = h x w cells, D channels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...structures import Size
from ...utils.errors import UserError


@dataclass(frozen=True)
class LayerSpec:
    """The size of a transformer layer: the keys of `MODEL.UNIDAFORMER` with the same names."""

    width: int = 96
    num_heads: int = 4
    feedforward_width: int = 384
    dropout: float = 0.0

    def __post_init__(self) -> None:
        if self.width % math.lcm(4, self.num_heads):
            raise UserError("MODEL.UNIDAFORMER.WIDTH must be a multiple of 4 and of NUM_HEADS")

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "LayerSpec":
        options = cfg.MODEL.UNIDAFORMER
        return cls(options.WIDTH, options.NUM_HEADS, options.FEEDFORWARD_WIDTH, options.DROPOUT)


def tokens(maps: Tensor) -> Tensor:
    """(B, D, h, w) -> (B, N, D)"""
    return maps.flatten(2).transpose(1, 2)


class Grid:
    """The positions of a feature map's cells within each image of a padded batch."""

    def __init__(self, like: Tensor, sizes: Sequence[Size] | Tensor, stride: int) -> None:
        cells = (torch.as_tensor(sizes).to(like.device) / stride).ceil()
        # (B, h) and (B, w): each cell's far edge as a fraction of its image; above 1 in padding.
        self.y = torch.arange(1, like.shape[2] + 1, device=like.device) / cells[:, :1]
        self.x = torch.arange(1, like.shape[3] + 1, device=like.device) / cells[:, 1:]

    def inside(self) -> Tensor:
        """Return a (B, 1, N) mask that is false in the padding."""
        return ((self.y <= 1)[:, :, None] & (self.x <= 1)[:, None]).flatten(1)[:, None]

    def positions(self, frequencies: Tensor, dtype: torch.dtype) -> Tensor:
        """Return DETR's (B, N, D) sine embedding, for D / 4 frequencies in cycles per image."""
        angles = (2 * math.pi * axis[..., None] * frequencies for axis in (self.y, self.x))
        y, x = (torch.stack([a.sin(), a.cos()], -1).flatten(2).to(dtype) for a in angles)
        return torch.cat(torch.broadcast_tensors(y[:, :, None], x[:, None]), -1).flatten(1, 2)


class MLP(nn.Module):
    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(width, n) for n in (width, width, outputs))

    def forward(self, x: Tensor) -> Tensor:
        first, second, last = self.layers
        return last(F.relu(second(F.relu(first(x)))))


class Attention(nn.Module):
    def __init__(self, spec: LayerSpec) -> None:
        super().__init__()
        self.heads, self.dropout = spec.num_heads, spec.dropout
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (
            nn.Linear(spec.width, spec.width) for _ in range(4)
        )
        for projection in (self.q_proj, self.k_proj, self.v_proj, self.out_proj):
            nn.init.xavier_uniform_(projection.weight)

    def forward(self, query: Tensor, key: Tensor, value: Tensor, allowed: Tensor | None) -> Tensor:
        """`allowed` is a (B, Q or 1, N) mask that is true where a query may attend."""
        q, k, v = (
            x.reshape(x.shape[0], x.shape[1], self.heads, -1).transpose(1, 2)
            for x in (self.q_proj(query), self.k_proj(key), self.v_proj(value))
        )
        mask = None if allowed is None else allowed[:, None]
        mixed = F.scaled_dot_product_attention(q, k, v, mask, self.dropout * self.training)
        return self.out_proj(mixed.transpose(1, 2).flatten(2))


class EncoderLayer(nn.Module):
    """Self-attention and a feed-forward block, each normalised after its residual."""

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__()
        self.self_attn, self.self_attn_layer_norm = Attention(spec), nn.LayerNorm(spec.width)
        self.fc1 = nn.Linear(spec.width, spec.feedforward_width)
        self.fc2 = nn.Linear(spec.feedforward_width, spec.width)
        self.final_layer_norm = nn.LayerNorm(spec.width)
        self.drop = nn.Dropout(spec.dropout)

    def attend_self(self, x: Tensor, positions: Tensor, allowed: Tensor | None = None) -> Tensor:
        positioned = x + positions
        return self.self_attn_layer_norm(
            x + self.drop(self.self_attn(positioned, positioned, x, allowed))
        )

    def feed_forward(self, x: Tensor) -> Tensor:
        return self.final_layer_norm(x + self.drop(self.fc2(self.drop(F.relu(self.fc1(x))))))


class DecoderLayer(EncoderLayer):
    """Adds cross-attention to the image. Each head calls the three blocks in its own order."""

    def __init__(self, spec: LayerSpec) -> None:
        super().__init__(spec)
        self.encoder_attn, self.encoder_attn_layer_norm = Attention(spec), nn.LayerNorm(spec.width)

    def attend_image(
        self, x: Tensor, positions: Tensor, cells: Tensor, cell_positions: Tensor, allowed: Tensor
    ) -> Tensor:
        attended = self.encoder_attn(x + positions, cells + cell_positions, cells, allowed)
        return self.encoder_attn_layer_norm(x + self.drop(attended))
