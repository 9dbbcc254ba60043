"""Panoptic quality (Kirillov et al., CVPR 2019) and mean IoU, from one table of overlaps per image.

Shapes: G true segments, P predicted segments, C classes. Row and column 0 of a table are void.
"""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..structures import PanopticLabel

Scores = dict[str, float]


def segment_shares(scores: Scores) -> Scores:
    """Return TP, FP and FN as percentages of their sum."""
    counts = {key: scores[key] for key in ("TP", "FP", "FN")}
    return {key: 100 * count / max(1, sum(counts.values())) for key, count in counts.items()}


def _runs(values: Tensor, counts: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the values and their counts. Without `counts`, equal neighbours are joined."""
    if counts is None:
        values, counts = values.unique_consecutive(return_counts=True)
    return values, counts.double()


@dataclass
class Tally:
    """Per-class sums over images. Class number C stands for every class that is not scored."""

    num_classes: int
    # (6, C + 1): TP, FP, FN and summed IoU of segments; then intersection and union in pixels.
    sums: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.sums = torch.zeros(6, self.num_classes + 1, dtype=torch.float64)

    def add(
        self, truth: PanopticLabel, predicted: PanopticLabel, counts: Tensor | None = None
    ) -> None:
        """Add one image. `counts` are the pixels per entry of the id maps, by default one."""
        columns = len(predicted) + 1
        pairs = torch.add(predicted.ids, truth.ids, alpha=columns).flatten()
        # Only the pairs that overlap are listed, so memory does not grow with their product.
        pairs, lengths = _runs(pairs, counts)
        pairs, places = pairs.unique(return_inverse=True)
        overlap = torch.bincount(places, lengths, len(pairs))
        true_ids, ids = pairs // columns, pairs % columns
        true_area = torch.bincount(true_ids, overlap, len(truth) + 1)[1:].double()
        area, on_void = (
            torch.bincount(ids, x, columns)[1:].double()
            for x in (overlap, overlap * (true_ids == 0))
        )
        same = (true_ids > 0) & (ids > 0)
        same[same.clone()] = truth.classes[true_ids[same] - 1] == predicted.classes[ids[same] - 1]
        true_rows, rows, overlap = true_ids[same] - 1, ids[same] - 1, overlap[same]

        iou = overlap / (true_area[true_rows] + (area - on_void)[rows] - overlap).clamp(min=1)
        crowd = truth.crowd[true_rows]
        matched = ~crowd & (iou > 0.5)
        found, iou, shared = (
            torch.zeros_like(true_area).index_add_(0, true_rows, x.double())
            for x in (matched, iou * matched, overlap)
        )
        used, on_crowd = (
            torch.zeros_like(area).index_add_(0, rows, x.double())
            for x in (matched, overlap * crowd)
        )
        ignored = on_void + on_crowd > area / 2

        tp, fp, fn, iou_sum, intersection, union = self.sums
        tp.index_add_(0, truth.classes, found)
        fp.index_add_(0, predicted.classes, ((used == 0) & ~ignored & (area > 0)).double())
        fn.index_add_(0, truth.classes, ((found == 0) & ~truth.crowd & (true_area > 0)).double())
        iou_sum.index_add_(0, truth.classes, iou)
        intersection.index_add_(0, truth.classes, shared)
        union.index_add_(0, truth.classes, true_area - shared)
        union.index_add_(0, predicted.classes, area - on_void)

    def panoptic(self, names: list[str], isthing: list[bool]) -> Scores:
        """Return percentages under Detectron2's keys, and counts. No segment gives NaN."""
        tp, fp, fn, iou_sum = self.sums[:4, :-1]
        denominator = tp + (fp + fn) / 2
        sq = torch.where(denominator > 0, iou_sum / tp.clamp(min=1), math.nan)
        shares = {"PQ": 100 * iou_sum / denominator, "SQ": 100 * sq, "RQ": 100 * tp / denominator}
        counts = {"TP": tp, "FP": fp, "FN": fn}
        things = torch.tensor(isthing, dtype=torch.bool)
        scores: Scores = {}
        for suffix, group in (("", things | True), ("_th", things), ("_st", ~things)):
            scores |= {key + suffix: v[group].nanmean().item() for key, v in shares.items()}
        scores["num_classes"] = int((denominator > 0).sum())
        scores |= {key: int(v.sum()) for key, v in counts.items()}
        for number, name in enumerate(names):
            scores |= {f"{key}-{name}": v[number].item() for key, v in shares.items()}
            scores |= {f"{key}-{name}": int(v[number]) for key, v in counts.items()}
        return scores

    def semantic(self, names: list[str]) -> Scores:
        """Return IoUs. Void in the truth is left out, and void in a prediction is a miss."""
        iou = 100 * self.sums[4, :-1] / self.sums[5, :-1]
        per_class = {f"IoU-{name}": v for name, v in zip(names, iou.tolist(), strict=True)}
        return {"mIoU": iou.nanmean().item(), **per_class}
