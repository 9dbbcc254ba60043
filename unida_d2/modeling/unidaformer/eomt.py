"""The `eomt` head: queries inside a plain vision transformer (Kerssies et al., CVPR 2025).

Shapes: L predictions, B images, Q queries, N tokens, D channels, h x w patches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from ...continual.memory import Memory
from ...structures import Size
from ...utils.errors import UserError
from ..backbones.vit import PATCH, VitBackbone
from .head import HEAD_REGISTRY, HeadOutput
from .loss import Queries
from .mask_decoder import EmbeddedQueries
from .points import Points
from .query_head import QueryHead
from .transformer import MLP, Grid


@dataclass
class StagedQueries(EmbeddedQueries):
    """Queries whose predictions after each block have their own mask features."""

    earlier_features: list[Tensor]

    def read(self, points: Points) -> Tensor:
        return torch.stack([points.read(x) for x in (*self.earlier_features, self.mask_features)])


def masked_share(block: int, blocks: int, progress: float) -> float:
    """Return the fraction of queries with masked attention. It anneals to 0, block by block."""
    window = 2 / 3 / blocks  # annealing runs from 1/6 to 5/6 of the source stage
    passed = (progress - 1 / 6 - block * window) / window
    return float((1 - min(max(passed, 0), 1)) ** 0.9)


def _upsampling_block(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.ConvTranspose2d(width, width, 2, 2),
        nn.GELU(),
        nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
        LayerNorm2d(width),
    )


@HEAD_REGISTRY.register(name="eomt")
class EomtHead(QueryHead):
    @configurable
    def __init__(
        self, *, backbone: Backbone, num_queries: int, decoder_layers: int, **kwargs: Any
    ) -> None:
        """The queries join the backbone's last `decoder_layers` blocks. See also `QueryHead`."""
        super().__init__(backbone=backbone, **kwargs)
        if not isinstance(backbone, VitBackbone):
            raise UserError("the eomt head needs a vision transformer: set UDA.VIT.NAME")
        if backbone.depth < decoder_layers:
            raise UserError(
                f"MODEL.UNIDAFORMER.DECODER_LAYERS: the transformer has {backbone.depth} blocks"
            )
        self.unregistered = (backbone,)  # in a tuple, so that it does not become a submodule
        self.first = backbone.depth - decoder_layers  # the first block that has the queries
        self.feature_width = self.memory_width = width = backbone.width
        self.queries = nn.Embedding(num_queries, width)
        self.upscale = nn.Sequential(_upsampling_block(width), _upsampling_block(width))
        self.classifier = nn.Linear(width, self.num_classes + 1)
        self.dense_classifier = nn.Conv2d(width, self.num_classes, 1)
        self.to_embedding = MLP(width, width)
        self.progress = 1.0

    @classmethod
    def build_backbone(cls, cfg: CfgNode) -> Backbone:
        """Build the transformer without the convolutional stages, which this head does not read."""
        if cfg.UDA.VIT.NAME:
            cfg = cfg.clone()
            cfg.defrost()
            cfg.UDA.TIMM.NAME = ""
        return super().build_backbone(cfg)

    def set_progress(self, fraction: float) -> None:
        self.progress = fraction

    def encode(self, backbone: Backbone, batch: Tensor) -> list[Tensor]:
        """Run the blocks without queries. Return the (B, D, h, w) patches and the other tokens."""
        tokens, grid = backbone.embed(batch)
        tokens = backbone.vit.blocks[: self.first](tokens)
        return [backbone.as_map(tokens, grid), tokens[:, : backbone.vit.num_prefix_tokens]]

    def forward(
        self, maps: Sequence[Tensor], sizes: Sequence[Size], memory: Memory | None
    ) -> HeadOutput:
        (backbone,), (patches, prefix) = self.unregistered, maps
        if memory is not None:
            patches = patches + memory(patches)
        queries = self.queries.weight.expand(patches.shape[0], -1, -1)
        tokens = torch.cat([queries, prefix, patches.flatten(2).transpose(1, 2)], 1)
        blocks, predictions = backbone.vit.blocks[self.first :], []
        for number, block in enumerate(blocks):
            allowed = None
            if self.training:
                predictions.append(self._predict(tokens, patches.shape[2:]))
                if share := masked_share(number, len(blocks), self.progress):
                    inside = Grid(patches, sizes, PATCH).inside()
                    allowed = _attention_mask(*predictions[-1][1:], inside, share, tokens.shape[1])
            tokens = block(tokens, attn_mask=allowed)
        predictions.append(self._predict(tokens, patches.shape[2:]))

        class_logits, embeddings, (*earlier, last) = zip(*predictions, strict=True)
        classes, vectors = (torch.stack(x, 1).float() for x in (class_logits, embeddings))
        dense = self.dense_classifier(last)
        images: list[Queries] = [
            StagedQueries(size, classes[i], dense[i], vectors[i], last[i], [x[i] for x in earlier])
            for i, size in enumerate(sizes)
        ]
        return HeadOutput(images, last, dense)

    def _predict(self, tokens: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the class logits, the mask embeddings and the mask features."""
        (backbone,) = self.unregistered
        tokens = backbone.vit.norm(tokens)
        states = tokens[:, : self.queries.num_embeddings]
        features = self.upscale(backbone.as_map(tokens, grid))
        return self.classifier(states), self.to_embedding(states), features


@torch.no_grad()
def _attention_mask(
    vectors: Tensor, features: Tensor, inside: Tensor, share: float, n: int
) -> Tensor:
    """Return an additive (B, 1, N, N) mask that limits `share` of the queries to their masks."""
    own = (vectors @ F.avg_pool2d(features, PATCH // 4).flatten(2) > 0) & inside
    limited = torch.rand(*own.shape[:2], 1, device=own.device) < share
    mask = vectors.new_zeros(len(own), 1, n, n)
    mask[:, 0, : own.shape[1], -own.shape[2] :].masked_fill_(limited & ~own, -torch.inf)
    return mask
