"""The `mask_decoder` head: an FPN, and queries with masked attention (Cheng et al., CVPR 2022).

Shapes: L layers' outputs, B images, Q queries, K segments, P points, D channels, h x w cells.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone
from torch import Tensor, nn

from ...continual.memory import Memory
from ...structures import Classes, PanopticLabel, Size
from ..backbones.pyramid import STRIDES
from .fpn import fpn_layers, top_down
from .head import HEAD_REGISTRY, HeadOutput
from .loss import LossWeights, Match, Queries, dice_loss
from .points import MASK_STRIDE, Points
from .query_head import QueryHead
from .transformer import MLP, DecoderLayer, Grid, LayerSpec, tokens


@dataclass
class EmbeddedQueries(Queries):
    """Queries whose mask logits are dot products, so losses need only the points' features."""

    embeddings: Tensor  # (L, Q, D)
    mask_features: Tensor  # (D, h, w)

    def mask_logits(self, queries: Tensor) -> Tensor:
        cells = self.mask_features.permute(1, 2, 0).float()
        return (cells @ self.embeddings[-1, queries].T).permute(2, 0, 1)

    def read(self, points: Points) -> Tensor:
        """Return the points' (P, D) mask features, or (L, P, D) if each layer has its own."""
        return points.read(self.mask_features)

    def fraction_on(self, pixels: Tensor) -> Tensor:
        flags = pixels[::MASK_STRIDE, ::MASK_STRIDE]
        cells = self.mask_features[:, : flags.shape[0], : flags.shape[1]].flatten(1)
        masks = (self.embeddings[-1].to(cells.dtype) @ cells > 0).float()
        return masks @ flags.flatten().float() / masks.sum(1).clamp(min=1)

    def shape_cost(self, label: PanopticLabel, points: Points, weights: LossWeights) -> Tensor:
        half = Points(points.y[::2], points.x[::2], points.rows[::2])  # enough to rank the pairs
        logits, truth = self.embeddings @ self.read(half).mT, half.masks(len(label)).T
        entropy = (F.softplus(logits).sum(2, keepdim=True) - logits @ truth) / len(truth)
        masks = logits.sigmoid()
        dice = dice_loss(masks @ truth, masks.sum(2, keepdim=True), truth.sum(0))
        return weights.mask * entropy + weights.dice * dice

    def shape_losses(
        self, label: PanopticLabel, points: Points, match: Match, weights: LossWeights
    ) -> dict[str, Tensor]:
        logits = match.pick(self.embeddings) @ self.read(points).mT
        truth, masks = points.masks(len(label))[match.segments], logits.sigmoid()
        entropy = F.binary_cross_entropy_with_logits(logits, truth, reduction="none").mean(2)
        dice = dice_loss((masks * truth).sum(2), masks.sum(2), truth.sum(2))
        return {"mask": weights.mask * entropy, "dice": weights.dice * dice}


@HEAD_REGISTRY.register(name="mask_decoder")
class MaskDecoderHead(QueryHead):
    frequencies: Tensor

    @configurable
    def __init__(
        self,
        *,
        layer: LayerSpec,
        num_queries: int,
        decoder_layers: int,
        masked_attention: bool = True,
        backbone_features: bool = False,
        **kwargs: Any,
    ) -> None:
        """See the keys of `MODEL.UNIDAFORMER` with the same names, and `QueryHead`."""
        super().__init__(**kwargs)
        width, channels, num_classes = layer.width, self.channels, self.num_classes
        self.masked_attention, self.backbone_features = masked_attention, backbone_features
        self.feature_width = channels[-1] if backbone_features else width
        self.memory_width = width
        self.laterals, self.smoothers = fpn_layers(channels, width)
        self.to_mask_features = nn.Conv2d(width, width, 1)
        self.dense_classifier = nn.Conv2d(width, num_classes, 1)
        self.queries = nn.Embedding(num_queries, width)
        self.query_positions = nn.Embedding(num_queries, width)
        self.layers = nn.ModuleList(DecoderLayer(layer) for _ in range(decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.classifier = nn.Linear(width, num_classes + 1)
        self.to_embedding = MLP(width, width)
        # Up to 16 cycles per image, far finer than DETR's, to tell neighbouring instances apart.
        self.register_buffer("frequencies", torch.logspace(-2, 4, width // 4, 2), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone, classes: Classes) -> dict[str, Any]:
        options = cfg.MODEL.UNIDAFORMER.MASK_DECODER
        return super().from_config(cfg, backbone, classes) | {
            "layer": LayerSpec.from_config(cfg),
            "masked_attention": options.MASKED_ATTENTION,
            "backbone_features": options.BACKBONE_FEATURES,
        }

    def forward(
        self, maps: Sequence[Tensor], sizes: Sequence[Size], memory: Memory | None
    ) -> HeadOutput:
        levels = top_down(maps, self.laterals, self.smoothers)
        if memory is not None:
            levels = [level + memory(level) for level in levels]
        grids = [Grid(level, sizes, stride) for level, stride in zip(levels, STRIDES, strict=True)]
        positions = [grid.positions(self.frequencies, levels[0].dtype) for grid in grids]
        mask_features = self.to_mask_features(levels[0])
        mask_features = mask_features + positions[0].transpose(1, 2).view_as(mask_features)
        dense_logits = self.dense_classifier(levels[0])

        state = self.queries.weight.expand(len(sizes), -1, -1)
        states, query_positions = [self.norm(state)], self.query_positions.weight
        embeddings = [self.to_embedding(states[0])]
        for number, layer in enumerate(self.layers):
            assert isinstance(layer, DecoderLayer)
            level = 3 - number % 3  # strides 32, 16, 8, and again
            allowed = grids[level].inside()
            if self.masked_attention:
                allowed = _attention_mask(embeddings[-1], mask_features, 2**level, allowed)
            state = layer.attend_image(
                state, query_positions, tokens(levels[level]), positions[level], allowed
            )
            state = layer.feed_forward(layer.attend_self(state, query_positions))
            states.append(self.norm(state))
            embeddings.append(self.to_embedding(states[-1]))

        class_logits = self.classifier(torch.stack(states, 1)).float()
        per_image = zip(
            sizes,
            class_logits,
            dense_logits,
            torch.stack(embeddings, 1).float(),
            mask_features,
            strict=True,
        )
        features = maps[-1] if self.backbone_features else levels[0]
        return HeadOutput([EmbeddedQueries(*parts) for parts in per_image], features, dense_logits)

    def dense_logits(self, maps: Sequence[Tensor], sizes: Sequence[Size]) -> Tensor:
        return self.dense_classifier(top_down(maps, self.laterals, self.smoothers)[0])


@torch.no_grad()
def _attention_mask(
    embeddings: Tensor, mask_features: Tensor, shrink: int, inside: Tensor
) -> Tensor:
    """Return the (B, Q, N) cells in each query's mask, or the whole image if that mask is empty."""
    allowed = (embeddings @ F.avg_pool2d(mask_features, shrink).flatten(2) > 0) & inside
    return allowed | (inside & ~allowed.any(2, keepdim=True))
