"""The whole way from a picture to its segments, in operations that trace to ONNX at any size.

`Predictor` does the same with loops that bound its memory. Each export compares the two.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from ..continual.memory import Memory
from ..modeling import DeepLabV2, UniDAformer
from ..modeling.unidaformer.points import MASK_STRIDE
from ..modeling.unidaformer.voting import is_candidate, vote
from ..structures import from_rgb

INPUT = "picture"
OUTPUTS = ("segments", "category_ids", "scores", "logits")


class _ShrinkAsPillow(torch.autograd.Function):
    """ONNX's Resize on bytes with `antialias` is Pillow's bilinear filter, up to rounding."""

    @staticmethod
    def forward(ctx: Any, pictures: Tensor, shape: Tensor) -> Tensor:
        return F.interpolate(pictures, shape[2:].tolist(), mode="bilinear", antialias=True)

    @staticmethod
    def symbolic(graph: Any, pictures: Any, shape: Any) -> Any:
        nothing = _absent(graph)
        resized = graph.op(
            "Resize",
            pictures,
            nothing,
            nothing,
            shape,
            mode_s="linear",
            antialias_i=1,
            exclude_outside_i=1,
        )
        return resized.setType(pictures.type().with_sizes([None] * 4))


class _Scale(torch.autograd.Function):
    """`interpolate` with factors that are known only when the graph runs."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, factors: Tensor) -> Tensor:
        return F.interpolate(maps, scale_factor=factors[2:].tolist(), mode="bilinear")

    @staticmethod
    def symbolic(graph: Any, maps: Any, factors: Any) -> Any:
        resized = graph.op("Resize", maps, _absent(graph), factors, mode_s="linear")
        return resized.setType(maps.type().with_sizes([None] * 4))


def _absent(graph: Any) -> Any:
    """An optional input that is left out."""
    return graph.op("prim::Constant").setType(torch.OptionalType.ofTensor())


class Graph(nn.Module):
    def __init__(
        self, cfg: CfgNode, network: UniDAformer | DeepLabV2, memory: Memory | None
    ) -> None:
        super().__init__()
        self.keys, self.fixed = cfg.INPUT, tuple(cfg.UDA.FIXED_SIZE)
        self.network, self.memory = network, memory

    def forward(self, picture: Tensor) -> tuple[Tensor, ...]:
        """From (H, W, 3) RGB bytes to `OUTPUTS`."""
        network, size = self.network, torch._shape_as_tensor(picture)[:2]
        seen = self._test_size(size)
        shape = torch.cat([torch.tensor([1, 3]), seen])
        image = from_rgb(
            _ShrinkAsPillow.apply(picture.permute(2, 0, 1)[None], shape).float(),
            network.input_spec.backbone_format,
        )
        image = (image - network.pixel_mean) / network.pixel_std
        if isinstance(network, DeepLabV2):
            ids, classes, scores, keep, logits = self._semantic(network, image, size)
        else:
            ids, classes, scores, keep, logits = self._queries(network, image, seen, size)
        count = torch.arange(classes.shape[0])
        isthing = torch.tensor(
            [t and isinstance(network, UniDAformer) for t in network.classes.isthing]
        )
        keep = keep & (classes < len(network.classes))  # not the hidden background

        # Stuff of one class joins its most probable segment.
        rivals = ((classes[:, None] == classes) & keep).float() * scores
        owner = torch.where(isthing[classes], count, rivals.argmax(1))
        stays = keep & (owner == count)
        table = torch.cat([count[:1], stays.long().cumsum(0)[owner] * keep.long()]).int()
        rows = stays.nonzero()[:, 0]
        category_ids = torch.tensor([c.id for c in network.classes])
        return table[ids], category_ids[classes[rows]], scores[rows], logits

    def _test_size(self, size: Tensor) -> Tensor:
        if self.fixed:
            return torch.tensor(self.fixed)
        size = size.double()
        short = size.new_tensor(self.keys.MIN_SIZE_TEST) if self.keys.MIN_SIZE_TEST else size.min()
        scale = torch.minimum(
            short / size.min(), size.new_tensor(self.keys.MAX_SIZE_TEST) / size.max()
        )
        return (size * scale + 0.5).long().clamp(min=1)

    def _semantic(self, network: DeepLabV2, image: Tensor, size: Tensor) -> tuple[Tensor, ...]:
        logits = network.run_batch(image, [], self.memory).logits[0]
        sides: Any = [size[0], size[1]]  # tensors, which a trace does not take for constants
        planes = F.interpolate(logits, sides, mode="bilinear", align_corners=True)[0]
        confidence, best = planes.softmax(0).max(0)
        classes = torch.arange(len(network.classes.isthing))
        areas, sums = _areas_and_sums(best + 1, confidence, classes)
        return best + 1, classes, sums / areas.clamp(min=1), areas > 0, logits[0]

    def _queries(
        self, network: UniDAformer, image: Tensor, seen: Tensor, size: Tensor
    ) -> tuple[Tensor, ...]:
        keys, step = network.keys, network.divisor
        padding = (seen + step - 1) // step * step - seen
        image = F.pad(image, [0, padding[1], 0, padding[0]])  # type: ignore[list-item]
        (queries,), *_ = network.head(network.encode(image), seen[None], self.memory)
        logits = queries.class_logits[-1]
        probs = queries.class_probs()
        drawn = _with_best(is_candidate(probs, keys.SCORE_THRESHOLD), probs.sum(1))
        cells = (seen + MASK_STRIDE - 1) // MASK_STRIDE
        probs, masks = vote(queries, drawn, cells, network.isthing, keys)
        scores, classes = probs.max(1)
        kept = _with_best(scores > keys.SCORE_THRESHOLD, scores)
        scores, classes, masks = scores[kept], classes[kept], masks[kept][None]

        factors = MASK_STRIDE * size.float() / seen.float() * (1 + 3e-7)
        masks = _Scale.apply(masks, torch.cat([torch.ones(2), factors]))[0, :, : size[0], : size[1]]
        held = (masks > 0).float()
        confidence, best = (masks.sigmoid() * held * scores[:, None, None]).max(0)
        ids = (best + 1) * (confidence > 0).long()
        areas, claims = _areas_and_sums(ids, confidence, classes)
        whole = (areas >= keys.OVERLAP_THRESHOLD * held.sum(2).sum(1)) | ~network.isthing[classes]
        sure = claims > keys.MASK_THRESHOLD * areas * scores
        return ids, classes, scores, whole & sure & (scores > keys.SCORE_THRESHOLD), logits


def _with_best(wanted: Tensor, scores: Tensor) -> Tensor:
    """The numbers of the `wanted` rows, and of the best in any case, so that no tensor is empty."""
    return (wanted | (torch.arange(scores.shape[0]) == scores.argmax())).nonzero()[:, 0]


def _areas_and_sums(ids: Tensor, values: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Per row of the table: its number of pixels, and the sum of their `values`."""
    members = (ids == torch.arange(1, rows.shape[0] + 1)[:, None, None]).float()
    return members.sum(2).sum(1), (members * values).sum(2).sum(1)
