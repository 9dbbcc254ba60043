"""Detectron2's RPN and box losses, with a weight for each sample.

The stock losses take no weights. These equal them when all weights are 1.
"""

from typing import Any

import torch
import torch.nn.functional as F
from detectron2.layers import ciou_loss, diou_loss
from fvcore.nn import giou_loss, smooth_l1_loss
from torch import Tensor

from .boxes import BoxStage

_IOU_LOSSES = {"giou": giou_loss, "diou": diou_loss, "ciou": ciou_loss}


def weighted_rpn_losses(
    rpn: Any,
    anchors: Tensor,
    logits: Tensor,
    deltas: Tensor,
    labels: Tensor,
    true_boxes: Tensor,
    weights: Tensor,
) -> dict[str, Tensor]:
    """`anchors` is (N, 4). The other tensors have one entry per image and anchor."""
    sampled, positive = labels >= 0, labels == 1
    objectness = F.binary_cross_entropy_with_logits(
        logits[sampled], labels[sampled].float(), weights[sampled], reduction="sum"
    )
    anchors = anchors.expand_as(deltas)[positive]
    regression = _regression_losses(rpn, deltas[positive], anchors, true_boxes[positive])
    sums = {"loss_rpn_cls": objectness, "loss_rpn_loc": (regression * weights[positive]).sum()}
    return _normalise(sums, rpn.batch_size_per_image * len(labels), rpn.loss_weight)


def weighted_box_losses(stage: BoxStage, weights: Tensor) -> dict[str, Tensor]:
    """`weights` has one entry for each of the stage's proposals."""
    predictor, (logits, deltas), proposals = stage
    classes = torch.cat([x.gt_classes for x in proposals])
    if getattr(predictor, "use_sigmoid_ce", False):  # the 2021 release has no such option
        one_hot = F.one_hot(classes, logits.shape[1]).float()
        entropy = F.binary_cross_entropy_with_logits(logits, one_hot, reduction="none")
        entropy = entropy[:, :-1].sum(1)
    else:
        entropy = F.cross_entropy(logits, classes, reduction="none")

    rows = (classes < predictor.num_classes).nonzero()[:, 0]
    boxes = torch.cat([x.proposal_boxes.tensor for x in proposals])
    # An image without objects has no "gt_boxes", and none of its proposals is in `rows`.
    truth = torch.cat(
        [(x.gt_boxes if x.has("gt_boxes") else x.proposal_boxes).tensor for x in proposals]
    )
    deltas = deltas.unflatten(1, (-1, 4))  # one box per class, or one for all classes
    deltas = deltas[rows, classes[rows].clamp(max=deltas.shape[1] - 1)]
    regression = _regression_losses(predictor, deltas, boxes[rows], truth[rows])
    sums = {
        "loss_cls": (entropy * weights).sum(),
        "loss_box_reg": (regression * weights[rows]).sum(),
    }
    return _normalise(sums, max(len(classes), 1), predictor.loss_weight)


def _regression_losses(head: Any, deltas: Tensor, boxes: Tensor, truth: Tensor) -> Tensor:
    """Return the (N,) losses of `deltas`, which should move the (N, 4) `boxes` to `truth`."""
    transform = head.box2box_transform
    if head.box_reg_loss_type == "smooth_l1":
        return smooth_l1_loss(deltas, transform.get_deltas(boxes, truth), head.smooth_l1_beta).sum(
            1
        )
    return _IOU_LOSSES[head.box_reg_loss_type](transform.apply_deltas(deltas, boxes), truth)


def _normalise(sums: dict[str, Tensor], count: int, factors: dict[str, float]) -> dict[str, Tensor]:
    return {name: total / count * factors.get(name, 1.0) for name, total in sums.items()}
