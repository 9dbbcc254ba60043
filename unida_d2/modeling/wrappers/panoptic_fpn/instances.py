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
from .boxes import Features, is_cascade, run_box_stages
from .weighted_losses import weighted_box_losses, weighted_rpn_losses

# A box with a larger fraction of unknown pixels is not used as background. An object fills about
# 70% of its own box, so a box that half overlaps an unlabelled object is above this.
MAX_UNKNOWN = 0.3


class Truth:
    """One image's label, prepared for the instance branch. Crowds count as unknown."""

    def __init__(self, label: PanopticLabel, thing_numbers: Tensor) -> None:
        self.label = label = label.select(~label.crowd & (label.areas() > 0))
        rows = (thing_numbers[label.classes] >= 0).nonzero()[:, 0]
        self.instances = Instances(
            label.size,
            gt_boxes=Boxes(label.boxes()[rows]),
            gt_classes=thing_numbers[label.classes[rows]],
            gt_rows=rows,
        )
        self.weights = label.weights[rows]  # of each object
        self._unknown_integral = F.pad((label.ids == UNKNOWN).cumsum(1).cumsum(0), (1, 0, 1, 0))

    def is_known(self, boxes: Tensor) -> Tensor:
        """Return whether enough of each of the (N, 4) `boxes` is labelled, inside the image."""
        height, width = self.label.size
        left, right = boxes[:, 0::2].round().long().clamp(0, width).unbind(1)
        top, bottom = boxes[:, 1::2].round().long().clamp(0, height).unbind(1)
        sums = self._unknown_integral
        unknown = sums[bottom, right] - sums[top, right] - sums[bottom, left] + sums[top, left]
        return unknown < MAX_UNKNOWN * (right - left) * (bottom - top)

    def sample_weights(self, matches: Tensor, is_object: Tensor) -> Tensor:
        """Return each sample's loss weight: that of its matched object, or 1 for background."""
        if not len(self.weights):
            return self.weights.new_ones(len(matches))
        return torch.where(is_object, self.weights[matches], 1)

    def ids_in(self, boxes: Tensor, side: int) -> Tensor:
        """Sample the id map on a grid over each box, as (N, side, side)."""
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

    def losses(self, truths: Sequence[Truth], weighted: bool) -> dict[str, Tensor]:
        """Unless `weighted`, the objects' weights are ignored and the RPN's own loss is used."""
        anchors = Boxes.cat(self.levels)
        labels, boxes, matches = zip(*(self._sample(anchors, x) for x in truths), strict=True)
        if not weighted:
            return dict(self.rpn.losses(self.levels, self.logits, labels, self.deltas, list(boxes)))
        weights = list(map(Truth.sample_weights, truths, matches, (x == 1 for x in labels)))
        outputs = torch.cat(self.logits, 1), torch.cat(self.deltas, 1)
        targets = torch.stack(labels), torch.stack(boxes), torch.stack(weights)
        return weighted_rpn_losses(self.rpn, anchors.tensor, *outputs, *targets)

    @torch.no_grad()
    def _sample(self, anchors: Boxes, truth: Truth) -> tuple[Tensor, Tensor, Tensor]:
        """Return each anchor's label, and the box and index of its matched object.

        A label is 1 for an object, 0 for background, or -1 for an anchor that is ignored.
        """
        rpn, boxes = self.rpn, truth.instances.gt_boxes
        matches, labels = rpn.anchor_matcher(pairwise_iou(boxes, anchors))
        labels[(labels == 0) & ~truth.is_known(anchors.tensor)] = -1
        if rpn.anchor_boundary_thresh >= 0:
            labels[~anchors.inside_box(truth.label.size, rpn.anchor_boundary_thresh)] = -1
        drawn = torch.cat(
            subsample_labels(labels, rpn.batch_size_per_image, rpn.positive_fraction, 0)
        )
        sampled = torch.full_like(labels, -1).index_put_((drawn,), labels[drawn])
        return sampled, boxes.tensor[matches] if len(boxes) else anchors.tensor, matches


def roi_losses(
    heads: Any,
    features: Features,
    proposals: Sequence[Instances],
    truths: Sequence[Truth],
    weighted: bool,
) -> dict[str, Tensor]:
    """Return the box and mask losses. Unless `weighted`, the heads' own box loss is used."""
    targets, usable = [truth.instances for truth in truths], []
    for found, truth in zip(proposals, truths, strict=True):
        overlaps = pairwise_iou(truth.instances.gt_boxes, found.proposal_boxes)
        is_object = heads.proposal_matcher(overlaps)[1] == 1
        usable.append(found[is_object | truth.is_known(found.proposal_boxes.tensor)])
    sampled = heads.label_and_sample_proposals(usable, targets)
    if weighted:
        losses = _weighted_box_losses(heads, features, sampled, truths)
    else:
        losses = heads._forward_box(features, sampled, *([targets] if is_cascade(heads) else []))
    return {**losses, "loss_mask": _mask_loss(heads, features, sampled, truths)}


def _weighted_box_losses(
    heads: Any, features: Features, sampled: Sequence[Instances], truths: Sequence[Truth]
) -> dict[str, Tensor]:
    losses: dict[str, Tensor] = {}
    stages = run_box_stages(heads, features, sampled, [truth.instances for truth in truths])
    for index, stage in enumerate(stages):
        weights = []
        for found, truth in zip(stage.proposals, truths, strict=True):
            overlaps = pairwise_iou(truth.instances.gt_boxes, found.proposal_boxes)
            matches = heads.proposal_matcher(overlaps)[0]
            weights.append(truth.sample_weights(matches, found.gt_classes < heads.num_classes))
        suffix = f"_stage{index}" if is_cascade(heads) else ""
        losses |= {k + suffix: v for k, v in weighted_box_losses(stage, torch.cat(weights)).items()}
    if heads.train_on_pred_boxes and not is_cascade(heads):  # for the mask head
        predictor, predictions, _ = stages[0]
        with torch.no_grad():
            refined = predictor.predict_boxes_for_gt_classes(predictions, sampled)
        for found, boxes in zip(sampled, refined, strict=True):
            found.proposal_boxes = Boxes(boxes)
    return losses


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
            weights = known * truth.label.weights[found.gt_rows, None, None]
            total = total + F.binary_cross_entropy_with_logits(
                masks, inside, weights, reduction="sum"
            )
            count = count + known.sum()
    return heads.mask_head.loss_weight * total / distributed.normaliser(count)
