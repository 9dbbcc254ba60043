"""The `eomt` head: queries inside a plain vision transformer (Kerssies et al., CVPR 2025).

Shapes: L predictions, B images, Q queries, N tokens, D channels, h x w patches.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from detectron2.modeling import Backbone
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from ...continual.memory import Memory
from ...structures import Size
from ...utils.errors import UserError
from ..backbones.vit import PATCH, VitBackbone
from .loss import Queries
from .mask_decoder import EmbeddedQueries
from .points import Points
from .transformer import MLP, Grid


@dataclass
class StagedQueries(EmbeddedQueries):
    """Each prediction has mask features of its own."""

    earlier_features: list[Tensor]

    def read(self, points: Points) -> Tensor:
        return torch.stack([points.read(x) for x in (*self.earlier_features, self.mask_features)])


def masked_share(block: int, blocks: int, progress: float) -> float:
    """The share of queries that see only their own mask. Block after block, it falls to 0."""
    window = 2 / 3 / blocks  # all lie between a sixth and five sixths of the source stage
    passed = (progress - 1 / 6 - block * window) / window
    return float((1 - min(max(passed, 0), 1)) ** 0.9)


def _doubling(width: int) -> nn.Sequential:
    return nn.Sequential(
        nn.ConvTranspose2d(width, width, 2, 2),
        nn.GELU(),
        nn.Conv2d(width, width, 3, padding=1, groups=width, bias=False),
        LayerNorm2d(width),
    )


class EomtHead(nn.Module):
    def __init__(self, keys: CfgNode, backbone: Backbone, num_classes: int) -> None:
        super().__init__()
        if not isinstance(backbone, VitBackbone):
            raise UserError("the eomt head needs a vision transformer: set UDA.VIT.NAME")
        if backbone.depth < keys.DECODER_LAYERS:
            raise UserError(f"MODEL.UNIDAFORMER.DECODER_LAYERS: {backbone.depth} is the most")
        self.unregistered = (backbone,)
        self.first = backbone.depth - keys.DECODER_LAYERS  # of the blocks that hold the queries
        self.feature_width = width = backbone.width
        self.queries = nn.Embedding(keys.NUM_QUERIES, width)
        self.upscale = nn.Sequential(_doubling(width), _doubling(width))
        self.classifier = nn.Linear(width, num_classes + 1)
        self.dense_classifier = nn.Conv2d(width, num_classes, 1)
        self.to_embedding = MLP(width, width)
        self.progress = 1.0

    def encode(self, images: Tensor) -> list[Tensor]:
        """The (B, D, h, w) patches and the other tokens, as the queries' first block gets them."""
        (backbone,) = self.unregistered
        tokens, grid = backbone.embed(images)
        tokens = backbone.vit.blocks[: self.first](tokens)
        return [backbone.as_map(tokens, grid), tokens[:, : backbone.vit.num_prefix_tokens]]

    def forward(
        self, maps: Sequence[Tensor], sizes: Sequence[Size], memory: Memory | None
    ) -> tuple[list[Queries], Tensor, Tensor]:
        """Each image's queries, and the batch's features and dense logits, at stride 4."""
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
                    allowed = _own_masks(*predictions[-1][1:], inside, share, tokens.shape[1])
            tokens = block(tokens, attn_mask=allowed)
        predictions.append(self._predict(tokens, patches.shape[2:]))

        class_logits, embeddings, (*earlier, last) = zip(*predictions, strict=True)
        classes, vectors = (torch.stack(x, 1).float() for x in (class_logits, embeddings))
        dense = self.dense_classifier(last)
        images: list[Queries] = [
            StagedQueries(size, classes[i], dense[i], vectors[i], last[i], [x[i] for x in earlier])
            for i, size in enumerate(sizes)
        ]
        return images, last, dense

    def dense_logits(self, maps: Sequence[Tensor], sizes: Sequence[Size]) -> Tensor:
        """Those alone, without a memory."""
        return self.forward(maps, sizes, None)[2]

    def _predict(self, tokens: Tensor, grid: Sequence[int]) -> tuple[Tensor, Tensor, Tensor]:
        """Class logits, mask vectors and mask features."""
        (backbone,) = self.unregistered
        tokens = backbone.vit.norm(tokens)
        states = tokens[:, : self.queries.num_embeddings]
        features = self.upscale(backbone.as_map(tokens, grid))
        return self.classifier(states), self.to_embedding(states), features


@torch.no_grad()
def _own_masks(vectors: Tensor, features: Tensor, inside: Tensor, share: float, n: int) -> Tensor:
    """(B, 1, N, N) to add to the attention: `share` of the queries see only their own patches."""
    seen = (vectors @ F.avg_pool2d(features, PATCH // 4).flatten(2) > 0) & inside
    bound = torch.rand(*seen.shape[:2], 1, device=seen.device) < share
    mask = vectors.new_zeros(len(seen), 1, n, n)
    mask[:, 0, : seen.shape[1], -seen.shape[2] :].masked_fill_(bound & ~seen, -torch.inf)
    return mask
