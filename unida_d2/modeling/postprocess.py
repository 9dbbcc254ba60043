"""From per-query masks to one panoptic label, and from that to Detectron2's outputs."""

import math
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..structures import UNKNOWN, Classes, PanopticLabel, Size, look_up
from .unidaformer.loss import Queries
from .unidaformer.points import MASK_STRIDE
from .unidaformer.voting import is_candidate, vote

OUTPUTS = ("panoptic_seg", "sem_seg", "instances")
Window = tuple[slice, slice]


def merge_queries(
    image: Queries, size: Size, isthing: Tensor, keys: CfgNode, threshold: float
) -> PanopticLabel:
    """A pixel goes to the highest class score x mask probability among the masks that hold it.

    `keys` is `MODEL.UNIDAFORMER`. `threshold` is the lowest class score to keep.
    """
    down, across = (_Axis(*sides, isthing.device) for sides in zip(image.size, size, strict=True))
    probs = image.class_probs()
    drawn = is_candidate(probs, threshold).nonzero()[:, 0]
    if not len(drawn):
        nothing = probs.new_zeros(size)
        return PanopticLabel.of(nothing, drawn, probs=probs[drawn], confidence=nothing)
    probs, masks = vote(image, drawn, [down.cells, across.cells], isthing, keys)
    scores, classes = probs.max(1)
    kept = (scores > threshold).nonzero()[:, 0]
    confidence = scores.new_zeros(size)
    ids = classes.new_full(size, UNKNOWN, dtype=torch.int32)
    mask_areas = scores.new_zeros(len(kept))
    windows = []
    for row, (window, mask) in enumerate(_enlarged(masks[kept], down, across)):
        # Sums and products of floats are several times faster on a CPU than masked writes.
        held = mask.sign().clamp_(min=0)
        mask_areas[row] = held.sum()
        claim, best = mask.sigmoid_().mul_(held).mul_(scores[kept[row]]), confidence[window]
        wins = torch.gt(claim, best, out=held).int().mul_(row + 1)
        torch.maximum(ids[window], wins, out=ids[window])
        torch.maximum(best, claim, out=best)
        windows.append(window)
    classes, probs, scores = classes[kept], probs[kept], scores[kept]
    areas, claims = torch.zeros_like(scores), torch.zeros_like(scores)
    for row, window in enumerate(windows):
        won = torch.eq(ids[window], row + 1, out=torch.empty_like(ids[window])).float()
        areas[row] = won.sum()
        claims[row] = won.mul_(confidence[window]).sum()
    whole = (areas >= keys.OVERLAP_THRESHOLD * mask_areas) | ~isthing[classes]
    sure = claims > keys.MASK_THRESHOLD * areas * scores
    # The table is regrouped on a stand-in with one pixel per row, and the map is painted once.
    rows = torch.arange(len(kept) + 1, device=ids.device)[None]
    table = PanopticLabel.of(rows, classes, probs=probs).select(whole & sure).merge_stuff(isthing)
    return replace(table, ids=look_up(table.ids[0], ids), confidence=confidence)


def _enlarged(logits: Tensor, down: "_Axis", across: "_Axis") -> Iterator[tuple[Window, Tensor]]:
    """Each mask's logits as pixels, within the window outside which none is above 0."""
    logits = logits.contiguous()
    spans = zip(
        logits, down.spans(logits.amax(2) > 0), across.spans(logits.amax(1) > 0), strict=True
    )
    for cells, (rows, used), (columns, _) in spans:
        wide = across.sample(cells[used].T.contiguous(), columns, 0).T.contiguous()
        yield (rows, columns), down.sample(wide, rows, used.start)


class _Axis:
    """Bilinear enlargement along one axis, as `structures.enlarge` does it, of any stretch."""

    def __init__(self, old: int, new: int, device: torch.device) -> None:
        self.cells = math.ceil(old / MASK_STRIDE)
        centres = torch.arange(new, device=device).double() + 0.5
        places = (centres * old / (MASK_STRIDE * new) - 0.5).clamp(0, self.cells - 1)
        self.before, self.after = places.long(), places.ceil().long()
        self.shares = places.frac().float()[:, None]

    def spans(self, positive: Tensor) -> list[tuple[slice, slice]]:
        """Per row of the (K, cells) flags: the pixels near a true cell, and the cells they read."""
        first = positive.byte().argmax(1)
        last = torch.where(positive.any(1), self.cells - 1 - positive.flip(1).byte().argmax(1), -1)
        start = torch.searchsorted(self.after, first)
        stop = torch.searchsorted(self.before, last, right=True)
        bounds = torch.stack([start, stop, (first - 1).clamp(min=0), last + 2], 1).tolist()
        return [(slice(a, b), slice(c, d)) for a, b, c, d in bounds]

    def sample(self, rows: Tensor, pixels: slice, first: int) -> Tensor:
        """`rows` are the cells from `first` on."""
        before, after = (rows.index_select(0, x[pixels] - first) for x in (self.before, self.after))
        return before.lerp_(after, self.shares[pixels])


def detectron2_outputs(
    label: PanopticLabel, classes: Classes, wanted: Collection[str] = OUTPUTS
) -> dict[str, Any]:
    """The keys that Detectron2's evaluators and visualiser read. All describe the same segments."""
    numbers, scores = label.classes.tolist(), label.scores().tolist()
    segments = [
        {"id": id_, "category_id": number, "isthing": classes[number].isthing, "score": score}
        for id_, (number, score) in enumerate(zip(numbers, scores, strict=True), 1)
    ]
    outputs: dict[str, Any] = {"panoptic_seg": (label.ids.int(), segments)}
    if "sem_seg" in wanted:
        planes = label.ids.new_zeros((len(classes), *label.size), dtype=torch.uint8)
        known = (label.ids != UNKNOWN).to(torch.uint8)
        outputs["sem_seg"] = planes.scatter_(0, label.paint(label.classes, 0)[None], known[None])
    if "instances" in wanted:
        things = label.select(label.crowd.new_tensor([s["isthing"] for s in segments]))
        ids = torch.arange(1, len(things) + 1, device=label.ids.device)
        outputs["instances"] = Instances(
            label.size,
            pred_boxes=Boxes(things.boxes()),
            pred_classes=things.classes,
            pred_masks=things.ids == ids[:, None, None],
            scores=things.scores(),
        )
    return outputs
