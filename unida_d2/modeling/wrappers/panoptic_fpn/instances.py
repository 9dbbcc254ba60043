"""Runs the stock RPN and ROI heads, with losses that leave unknown pixels out.

Detectron2 has no ignore regions: whatever is not labelled trains as background. A pseudo-label
misses many objects, so that would teach the network to miss them too.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.modeling.sampling import subsample_labels
from detectron2.structures import Boxes, Instances, pairwise_iou
from torch import Tensor

from ....structures import UNKNOWN, PanopticLabel, Size
from ....utils import distributed
from ....utils.compat import quiet_meshgrid

Features = dict[str, Tensor]
# A box is no example of background if more of it is unknown. An object fills about 70% of its
# own box, so one that overlaps an unlabelled object by half is above this.
MAX_UNKNOWN = 0.3


class Truth:
    """One label as the instance branch needs it. Crowds are unknown."""

    def __init__(self, label: PanopticLabel, thing_numbers: Tensor) -> None:
        self.label = label = label.select(~label.crowd & (label.areas() > 0))
        rows = (thing_numbers[label.classes] >= 0).nonzero()[:, 0]
        self.instances = Instances(
            label.size,
            gt_boxes=Boxes(label.boxes()[rows]),
            gt_classes=thing_numbers[label.classes[rows]],
            gt_rows=rows,
        )
        self.weights = label.weights[rows]
        self._unknown_above_left = F.pad((label.ids == UNKNOWN).cumsum(1).cumsum(0), (1, 0, 1, 0))

    def is_known(self, boxes: Tensor) -> Tensor:
        """(N,) whether enough of each box's part in the image is labelled."""
        height, width = self.label.size
        left, right = boxes[:, 0::2].round().long().clamp(0, width).unbind(1)
        top, bottom = boxes[:, 1::2].round().long().clamp(0, height).unbind(1)
        sums = self._unknown_above_left
        unknown = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return unknown < MAX_UNKNOWN * (right - left) * (bottom - top)

    def ids_in(self, boxes: Tensor, side: int) -> Tensor:
        """(N, side, side) the id map on a grid over each box."""
        steps = (torch.arange(side, device=boxes.device) + 0.5) / side
        y, x = (
            torch.lerp(boxes[:, axis, None], boxes[:, axis + 2, None], steps).long().clamp(0, n - 1)
            for axis, n in zip((1, 0), self.label.size, strict=True)
        )
        return self.label.ids[y[:, :, None], x[:, None]]


class Anchors:
    """The RPN's output for a batch, in float32."""

    def __init__(self, rpn: Any, features: Features) -> None:
        maps = [features[name] for name in rpn.in_features]
        logits, deltas = rpn.rpn_head(maps)
        with quiet_meshgrid():
            self.rpn, self.levels = rpn, rpn.anchor_generator(maps)
        self.logits = [x.permute(0, 2, 3, 1).flatten(1).float() for x in logits]
        self.deltas = [x.permute(0, 2, 3, 1).reshape(len(x), -1, 4).float() for x in deltas]

    def proposals(self, sizes: Sequence[Size]) -> list[Instances]:
        return list(self.rpn.predict_proposals(self.levels, self.logits, self.deltas, sizes))

    def losses(self, truths: Sequence[Truth]) -> dict[str, Tensor]:
        anchors = Boxes.cat(self.levels)
        kinds, boxes = zip(*(self._sample(anchors, truth) for truth in truths), strict=True)
        return dict(self.rpn.losses(self.levels, self.logits, kinds, self.deltas, list(boxes)))

    @torch.no_grad()
    def _sample(self, anchors: Boxes, truth: Truth) -> tuple[Tensor, Tensor]:
        """For each anchor: 1 (object), 0 (background) or -1 (left out), and its true box."""
        rpn, boxes = self.rpn, truth.instances.gt_boxes
        nearest, kinds = rpn.anchor_matcher(pairwise_iou(boxes, anchors))
        kinds[(kinds == 0) & ~truth.is_known(anchors.tensor)] = -1
        if rpn.anchor_boundary_thresh >= 0:
            kinds[~anchors.inside_box(truth.label.size, rpn.anchor_boundary_thresh)] = -1
        drawn = torch.cat(
            subsample_labels(kinds, rpn.batch_size_per_image, rpn.positive_fraction, 0)
        )
        sampled = torch.full_like(kinds, -1).index_put_((drawn,), kinds[drawn])
        return sampled, boxes.tensor[nearest] if len(boxes) else anchors.tensor


def roi_losses(
    heads: Any, features: Features, proposals: Sequence[Instances], truths: Sequence[Truth]
) -> dict[str, Tensor]:
    targets, usable = [truth.instances for truth in truths], []
    for found, truth in zip(proposals, truths, strict=True):
        overlaps = pairwise_iou(truth.instances.gt_boxes, found.proposal_boxes)
        is_object = heads.proposal_matcher(overlaps)[1] == 1
        usable.append(found[is_object | truth.is_known(found.proposal_boxes.tensor)])
    sampled = heads.label_and_sample_proposals(usable, targets)
    cascade = {"targets": targets} if hasattr(heads, "num_cascade_stages") else {}
    losses = heads._forward_box(features, sampled, **cascade)
    return {**losses, "loss_mask": _mask_loss(heads, features, sampled, truths)}


def _mask_loss(
    heads: Any, features: Features, sampled: Sequence[Instances], truths: Sequence[Truth]
) -> Tensor:
    objects = [x[(x.gt_classes >= 0) & (x.gt_classes < heads.num_classes)] for x in sampled]
    maps = [features[name] for name in heads.mask_in_features]
    pooled = heads.mask_pooler(maps, [x.proposal_boxes for x in objects])
    logits = heads.mask_head.layers(pooled).float()
    total, count = logits.sum() * 0, logits.new_zeros(())
    parts = logits.split([len(x) for x in objects])
    for masks, found, truth in zip(parts, objects, truths, strict=True):
        if len(found):
            channel = found.gt_classes.clamp(max=masks.shape[1] - 1)  # one mask for all classes
            masks = masks[torch.arange(len(found), device=masks.device), channel]
            ids = truth.ids_in(found.proposal_boxes.tensor, masks.shape[-1])
            inside, known = (ids == found.gt_rows[:, None, None] + 1).float(), ids != UNKNOWN
            total = total + F.binary_cross_entropy_with_logits(
                masks, inside, known.float(), reduction="sum"
            )
            count = count + known.sum()
    return heads.mask_head.loss_weight * total / distributed.normaliser(count)


def detect(
    heads: Any, features: Features, proposals: list[Instances], lowest: float
) -> list[Instances]:
    """Detections with masks and `probs` over the thing classes, best first, from `lowest` up."""
    if hasattr(heads, "num_cascade_stages"):  # its stages' mean probabilities are not handed out
        with torch.autocast(proposals[0].proposal_boxes.device.type, enabled=False):
            found = heads._forward_box(features, proposals)
        for x in found:
            x.probs = F.one_hot(x.pred_classes, heads.num_classes) * x.scores[:, None]
    else:
        maps = [features[name] for name in heads.box_in_features]
        pooled = heads.box_pooler(maps, [x.proposal_boxes for x in proposals])
        outputs = [x.float() for x in heads.box_predictor(heads.box_head(pooled))]
        found, kept = heads.box_predictor.inference(outputs, proposals)
        every = heads.box_predictor.predict_probs(outputs, proposals)
        for x, probs, rows in zip(found, every, kept, strict=True):
            x.probs = probs[rows, :-1]
    return list(heads.forward_with_given_boxes(features, [x[x.scores >= lowest] for x in found]))
