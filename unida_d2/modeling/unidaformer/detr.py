"""The `detr` head: DETR panoptic (Carion et al., ECCV 2020), the network of the UniDAformer paper.

Queries are matched by their boxes. The mask head runs per query, so it runs only on those that
are matched or kept. Shapes: L layers, Q queries, K segments, D channels, N = h x w cells.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.modeling import Backbone
from torch import Tensor, nn
from torchvision.ops import (
    box_convert,
    generalized_box_iou,
    generalized_box_iou_loss,
    sigmoid_focal_loss,
)

from ...continual.memory import Memory
from ...structures import Classes, PanopticLabel, Size
from ..backbones.pyramid import STRIDES
from ..precision import no_autocast
from .detr_weights import load_detector
from .head import HEAD_REGISTRY, HeadOutput
from .loss import LossWeights, Match, Queries, dice_loss
from .points import Points
from .query_head import QueryHead
from .transformer import MLP, DecoderLayer, EncoderLayer, Grid, LayerSpec, tokens

_corners = partial(box_convert, in_fmt="cxcywh", out_fmt="xyxy")
# The attention map is the mask head's only input that differs between queries. If it sums to 1,
# as in DETR, the image features dominate it and all masks are equal for hundreds of steps.
_ATTENTION_PEAK = 32.0


@dataclass
class BoxedQueries(Queries):
    boxes: Tensor  # (L, Q, 4) centre and size, as fractions of the image
    states: Tensor  # (Q, D) of the last layer
    compute_masks: Callable[[Tensor], Tensor]  # (n, D) states -> (n, h, w) logits
    has_fine_dense_logits = False

    def mask_logits(self, queries: Tensor) -> Tensor:
        return self.compute_masks(self.states[queries])

    def fraction_on(self, pixels: Tensor) -> Tensor:
        left, top, right, bottom = (_corners(self.boxes[-1]) * self._extent()).T[..., None]
        y, x = (torch.arange(n, device=pixels.device) + 0.5 for n in self.size)
        rows, columns = ((y >= top) & (y <= bottom)).float(), ((x >= left) & (x <= right)).float()
        area = rows.sum(1) * columns.sum(1)
        return (rows @ pixels.float() * columns).sum(1) / area.clamp(min=1)

    def shape_cost(self, label: PanopticLabel, points: Points, weights: LossWeights) -> Tensor:
        boxes, truth = self.boxes.flatten(0, 1), self._true_boxes(label)
        giou = generalized_box_iou(_corners(boxes), _corners(truth))
        cost = weights.box * torch.cdist(boxes, truth, p=1) - weights.giou * giou
        return cost.unflatten(0, self.boxes.shape[:2])

    def shape_losses(
        self, label: PanopticLabel, points: Points, match: Match, weights: LossWeights
    ) -> dict[str, Tensor]:
        boxes, true_boxes = match.pick(self.boxes), self._true_boxes(label)[match.segments]
        queries = match.queries[-1]
        # With no match one mask is still computed, so that every parameter has a gradient.
        maps = self.mask_logits(queries if len(queries) else queries.new_zeros(1))
        logits = points.read(maps).T[None, : len(queries)]
        truth, masks = points.masks(len(label))[match.segments[-1:]], logits.sigmoid()
        return {
            "box": weights.box * (boxes - true_boxes).abs().sum(2),
            "giou": weights.giou * generalized_box_iou_loss(_corners(boxes), _corners(true_boxes)),
            "mask": weights.mask * sigmoid_focal_loss(logits, truth).mean(2),
            "dice": weights.dice * dice_loss((masks * truth).sum(2), masks.sum(2), truth.sum(2)),
        }

    def _extent(self) -> Tensor:
        return self.boxes.new_tensor(self.size[::-1] * 2)

    def _true_boxes(self, label: PanopticLabel) -> Tensor:
        return box_convert(label.boxes() / self._extent(), "xyxy", "cxcywh")


class MaskHead(nn.Module):
    """Refines each query's attention maps, from stride 32 to 4, with the backbone's features."""

    def __init__(self, width: int, heads: int, channels: Sequence[int]) -> None:
        super().__init__()
        self.heads = heads
        self.to_query, self.to_key = nn.Linear(width, width), nn.Linear(width, width)
        widths = [width + heads, width + heads, *(max(width >> n, 8) for n in (1, 2, 3, 4))]
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, padding=1), nn.GroupNorm(math.gcd(b, 8), b), nn.ReLU())
            for a, b in pairwise(widths)
        )
        self.adapters = nn.ModuleList(
            nn.Conv2d(a, b, 1) for a, b in zip(channels[2::-1], widths[2:5], strict=True)
        )
        self.to_logit = nn.Conv2d(widths[-1], 1, 3, padding=1)
        nn.init.xavier_uniform_(self.to_query.weight)
        nn.init.xavier_uniform_(self.to_key.weight)
        self.to_logit.bias = nn.Parameter(torch.tensor([-2.0]))  # most pixels are outside a mask

    def forward(
        self,
        states: Tensor,
        encoded: Tensor,
        inside: Tensor,
        projected: Tensor,
        skips: Sequence[Tensor],
    ) -> Tensor:
        """Return one image's (n, h, w) mask logits for (n, D) query `states`.

        `encoded` is (N, D), `projected` is (D, h, w), and `skips` are the outputs of `adapters`.
        """
        # This runs after the network's autocast has ended, so it restores that precision.
        half = projected.dtype != torch.float32
        with torch.autocast(states.device.type, projected.dtype if half else None, half):
            queries = self.to_query(states).view(states.shape[0], self.heads, -1)
            keys = self.to_key(encoded).view(encoded.shape[0], self.heads, -1)
            scores = torch.einsum("qhd,nhd->qhn", queries, keys).float() / math.sqrt(keys.shape[2])
            attention = scores.masked_fill(~inside, -math.inf).flatten(1).softmax(1)
            attention = attention * (_ATTENTION_PEAK / attention.amax(1, keepdim=True))
            attention = attention.view(-1, self.heads, *projected.shape[1:])
            x = torch.cat([projected.expand(states.shape[0], -1, -1, -1), attention], 1)
            x = self.blocks[1](self.blocks[0](x.contiguous(memory_format=torch.channels_last)))
            for block, skip in zip(list(self.blocks)[2:], skips, strict=True):
                x = block(F.interpolate(x, scale_factor=2) + skip)
            return self.to_logit(x)[:, 0].float()


@HEAD_REGISTRY.register(name="detr")
class DetrHead(QueryHead):
    frequencies: Tensor

    @configurable
    def __init__(
        self,
        *,
        backbone: Backbone,
        layer: LayerSpec,
        num_queries: int,
        encoder_layers: int,
        decoder_layers: int,
        pretrained: str = "",
        **kwargs: Any,
    ) -> None:
        """See the keys of `MODEL.UNIDAFORMER` with the same names, and `QueryHead`."""
        super().__init__(backbone=backbone, **kwargs)
        width, channels, num_classes = layer.width, self.channels, self.num_classes
        self.feature_width, self.memory_width = channels[-1], width
        self.input_projection = nn.Conv2d(channels[-1], width, 1)
        self.query_position_embeddings = nn.Embedding(num_queries, width)
        self.encoder = nn.ModuleList(EncoderLayer(layer) for _ in range(encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(layer) for _ in range(decoder_layers))
        self.norm = nn.LayerNorm(width)
        self.classifier = nn.Linear(width, num_classes + 1)
        self.bbox_predictor = MLP(width, 4)
        self.mask_head = MaskHead(width, layer.num_heads, channels)
        self.dense_classifier = nn.Conv2d(width, num_classes, 1)
        frequencies = 10000 ** -(torch.arange(width // 4) / (width // 4))
        self.register_buffer("frequencies", frequencies, persistent=False)
        if pretrained:
            load_detector(pretrained, backbone, self)

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone, classes: Classes) -> dict[str, Any]:
        options = cfg.MODEL.UNIDAFORMER.DETR
        return super().from_config(cfg, backbone, classes) | {
            "layer": LayerSpec.from_config(cfg),
            "encoder_layers": options.ENCODER_LAYERS,
            "pretrained": "" if cfg.MODEL.WEIGHTS else options.PRETRAINED,
        }

    def forward(
        self, maps: Sequence[Tensor], sizes: Sequence[Size], memory: Memory | None
    ) -> HeadOutput:
        projected = self.input_projection(maps[-1])
        if memory is not None:
            projected = projected + memory(projected)
        encoded, inside, positions = self._encode(projected, sizes)

        query_positions = self.query_position_embeddings.weight
        state, layers = query_positions.new_zeros(len(sizes), *query_positions.shape), []
        for layer in self.decoder:
            assert isinstance(layer, DecoderLayer)
            state = layer.attend_self(state, query_positions)
            state = layer.attend_image(state, query_positions, encoded, positions, inside)
            state = layer.feed_forward(state)
            layers.append(self.norm(state))
        states = torch.stack(layers, 1)

        with no_autocast(states.device):  # half precision is too coarse for box coordinates
            class_logits, boxes = self.classifier(states), self.bbox_predictor(states).sigmoid()
        dense_logits = self._classify_cells(encoded, maps)
        skips = [adapt(x) for adapt, x in zip(self.mask_head.adapters, maps[2::-1], strict=True)]
        images: list[Queries] = []
        for i, size in enumerate(sizes):
            compute_masks = partial(
                self.mask_head,
                encoded=encoded[i],
                inside=inside[i],
                projected=projected[i],
                skips=[skip[i] for skip in skips],
            )
            images.append(
                BoxedQueries(
                    size, class_logits[i], dense_logits[i], boxes[i], states[i, -1], compute_masks
                )
            )
        return HeadOutput(images, maps[-1], dense_logits)

    def dense_logits(self, maps: Sequence[Tensor], sizes: Sequence[Size]) -> Tensor:
        return self._classify_cells(self._encode(self.input_projection(maps[-1]), sizes)[0], maps)

    def _encode(self, projected: Tensor, sizes: Sequence[Size]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the encoder's output, the mask of unpadded cells, and the position embedding."""
        grid = Grid(projected, sizes, STRIDES[-1])
        inside, positions = grid.inside(), grid.positions(self.frequencies, torch.float32)
        encoded = tokens(projected).float()
        for layer in self.encoder:
            assert isinstance(layer, EncoderLayer)
            encoded = layer.feed_forward(layer.attend_self(encoded, positions, inside))
        return encoded, inside, positions

    def _classify_cells(self, encoded: Tensor, maps: Sequence[Tensor]) -> Tensor:
        logits = self.dense_classifier(encoded.transpose(1, 2).unflatten(2, maps[-1].shape[2:]))
        return F.interpolate(logits, maps[0].shape[2:], mode="bilinear")
