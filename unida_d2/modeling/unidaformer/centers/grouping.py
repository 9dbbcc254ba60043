"""Groups cells into segments. Prediction and ONNX share this code, so all of it must trace.

Shapes: N = h x w cells, T of them on things, K things, C classes, S = C + K segments.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from ..points import MASK_STRIDE
from .maps import boxes_around, split

MIN_CENTER = 0.1  # the lowest probability of a centre
MIN_IOU = 0.1  # a cell whose box overlaps no centre's box this much is in no thing
# A centre is dropped if its cells cover less of its box than the first of these, unless it scores
# above the second, as that of a thin thing does.
MIN_COVER, SURE_CENTER = 0.3, 0.5
MIN_FILL = 0.1  # the lowest probability with which a stuff class takes a dropped one's cell
_PAIRS_AT_ONCE = 2**18  # of a cell and a centre; this many fit a CPU's cache


@dataclass(frozen=True)
class GroupingRules:
    """The fields are keys of `MODEL.UNIDAFORMER` and of its `CENTERS`."""

    score_threshold: float = 0.3
    stuff_threshold: float = 0.6
    duplicate_iou: float = 0.3
    max_things: int = 4000

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "GroupingRules":
        keys = cfg.MODEL.UNIDAFORMER
        own = keys.CENTERS
        return cls(keys.SCORE_THRESHOLD, own.STUFF_THRESHOLD, own.DUPLICATE_IOU, own.MAX_THINGS)


class Groups(NamedTuple):
    """The first C rows stand for the classes as stuff, and the others for the things."""

    ids: Tensor  # (h, w) s + 1 at the cells of row s, and 0 at those of no row
    margins: Tensor  # (h, w) how far a cell's row is ahead of the next best, as a logit
    confidence: Tensor  # (h, w) the probability of the class of a cell's row
    likeliest: Tensor  # (h, w) each cell's own best class
    classes: Tensor  # (S,)
    probs: Tensor  # (S, C)
    keep: Tensor  # (S,)


def group_cells(maps: Tensor, isthing: Tensor, rules: GroupingRules) -> Groups:
    """Group the cells of one image's unpadded (C + 5, h, w) `maps`."""
    count, (height, width) = isthing.shape[0], maps.shape[1:]
    logits, centers, offsets = split(maps.permute(1, 2, 0).flatten(0, 1).float())
    probs = logits.softmax(1)
    # The kinds of things share their probability, so that an unsure kind is still a thing.
    any_thing = probs @ isthing.float()
    stuff_probs, stuff = (probs * ~isthing).max(1)
    on_thing = any_thing > stuff_probs

    heat = (centers.sigmoid() * on_thing).view(1, 1, height, width)
    seeds = _peaks(heat, rules.max_things)
    seeds = seeds[_are_distinct(_boxes(seeds, width, offsets), rules.duplicate_iou)]
    cells = on_thing.nonzero()[:, 0]
    boxes = _boxes(cells, width, offsets)
    seeds = seeds[_are_supported(_boxes(seeds, width, offsets), heat.flatten()[seeds], boxes)]
    owners, ious = _best_two(boxes, _boxes(seeds, width, offsets))
    ids = (stuff + 1).index_put((cells,), (owners + count + 1) * (ious[:, 0] > MIN_IOU))

    fits = torch.ones_like(any_thing).index_put((cells,), ious[:, 0])
    values = torch.cat([probs, fits[:, None], torch.ones_like(fits)[:, None]], 1)
    sums = values.new_zeros(count + 1 + seeds.shape[0], count + 2)
    sums = sums.scatter_add(0, ids[:, None].expand_as(values), values)[1:]
    areas, means = sums[:, -1], sums[:, :-1] / sums[:, -1:].clamp(min=1)
    kinds = means[count:, :-1] * isthing
    # A thing's score is the root of its class probability, its centre's and its cells' fit.
    factors = heat.flatten()[seeds] * means[count:, -1] / kinds.amax(1).clamp(min=1e-6)
    table = torch.cat([means[:count, :-1], kinds * factors.sqrt()[:, None]])
    classes = torch.cat([torch.arange(count, device=ids.device), table[count:].argmax(1)])
    scores = table.gather(1, classes[:, None])[:, 0]
    keep = (areas > 0) & (scores > rules.score_threshold)
    keep = keep & (isthing[classes] | (scores > rules.stuff_threshold))

    kept_probs, kept_stuff = (probs * keep[:count]).max(1)
    ids = torch.where(on_thing, ids, (kept_stuff + 1) * (kept_probs > MIN_FILL))
    own = probs.gather(1, classes[(ids - 1).clamp(min=0)][:, None])[:, 0]
    sides = torch.cat([probs * ~isthing, any_thing[:, None]], 1).topk(2)[0].clamp(min=1e-6).log()
    margins = sides[:, 0] - sides[:, 1]
    margins = margins.index_put(
        (cells,), torch.minimum(margins[cells], 10 * (ious[:, 0] - ious[:, 1]))
    )
    ids, margins, own, best = (x.view(height, width) for x in (ids, margins, own, probs.max(1)[1]))
    return Groups(ids, margins, own, best, classes, table, keep)


def _peaks(heat: Tensor, limit: int) -> Tensor:
    """Return the cells of local maxima, the highest first. There is one at least."""
    wanted = ((heat == F.max_pool2d(heat, 3, 1, 1)) & (heat > MIN_CENTER)).flatten()
    heat = heat.flatten()
    cells = (wanted | (torch.arange(heat.shape[0], device=heat.device) == heat.argmax())).nonzero()
    return cells[heat[cells[:, 0]].sort(descending=True)[1][:limit], 0]


def _boxes(cells: Tensor, width: int, offsets: Tensor) -> Tensor:
    rows = cells // width
    x, y = ((n.float() + 0.5) * MASK_STRIDE for n in (cells - rows * width, rows))
    return boxes_around(x, y, offsets[cells])


def _areas(boxes: Tensor) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _iou(a: Tensor, b: Tensor) -> Tensor:
    """Detectron2's `pairwise_iou`, with fewer passes over the pairs."""
    width, height = (
        (
            torch.minimum(a[:, i + 2, None], b[:, i + 2]) - torch.maximum(a[:, i, None], b[:, i])
        ).relu()
        for i in (0, 1)
    )
    inner = width * height
    return inner / (_areas(a)[:, None] + _areas(b) - inner)


def _are_distinct(boxes: Tensor, iou: float) -> Tensor:
    """Return which boxes overlap no earlier one by more than `iou`."""
    order = torch.arange(boxes.shape[0], device=boxes.device)
    return (_iou(boxes, boxes) * (order[:, None] > order)).amax(1) <= iou


def _are_supported(centers: Tensor, scores: Tensor, boxes: Tensor) -> Tensor:
    """Return which centres win enough of the cells with these `boxes`. The first always stays."""
    owners, ious = _best_two(boxes, centers)
    votes = F.pad(torch.zeros_like(scores), (0, 1)).scatter_add(0, owners, ious[:, 0])[:-1]
    covered = votes * MASK_STRIDE**2 > MIN_COVER * _areas(centers)
    return covered | (scores > SURE_CENTER) | (scores == scores[0])


def _best_two(boxes: Tensor, centers: Tensor) -> tuple[Tensor, Tensor]:
    """Return for each box the centre whose box overlaps it most, and the two highest IoUs."""
    centers = F.pad(centers, (0, 0, 0, 1))  # an empty box, so that there is a second
    parts = [boxes]
    if not torch.jit.is_tracing():
        parts = list(
            boxes.split(max(1, _PAIRS_AT_ONCE * (64 if boxes.is_cuda else 1) // len(centers)))
        )
    ious, owners = map(torch.cat, zip(*(_iou(x, centers).topk(2) for x in parts), strict=True))
    return owners[:, 0], ious
