"""Runs the box branch of standard or cascade ROI heads, and keeps each stage's predictions."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.modeling.roi_heads.fast_rcnn import fast_rcnn_inference
from detectron2.structures import Instances
from torch import Tensor

from ...precision import no_autocast

Features = dict[str, Tensor]


class BoxStage(NamedTuple):
    predictor: Any  # a `FastRCNNOutputLayers`
    predictions: Sequence[Tensor]  # class logits and box deltas, for all images' proposals
    proposals: Sequence[Instances]


def is_cascade(heads: Any) -> bool:
    return hasattr(heads, "num_cascade_stages")


def run_box_stages(
    heads: Any,
    features: Features,
    proposals: Sequence[Instances],
    targets: Sequence[Instances] | None = None,
) -> list[BoxStage]:
    """Run each stage as `heads._forward_box` does, which returns only losses or detections.

    With `targets`, the proposals of a cascade's later stages are labelled for training.
    """
    maps = [features[name] for name in heads.box_in_features]
    if not is_cascade(heads):
        pooled = heads.box_pooler(maps, [x.proposal_boxes for x in proposals])
        predictions = [x.float() for x in heads.box_predictor(heads.box_head(pooled))]
        return [BoxStage(heads.box_predictor, predictions, proposals)]
    stages: list[BoxStage] = []
    for index, predictor in enumerate(heads.box_predictor):
        if stages:
            boxes = stages[-1].predictor.predict_boxes(stages[-1].predictions, proposals)
            proposals = heads._create_proposals_from_boxes(boxes, [x.image_size for x in proposals])
            if targets is not None:
                proposals = heads._match_and_label_boxes(proposals, index, targets)
        predictions = [x.float() for x in heads._run_stage(maps, proposals, index)]
        stages.append(BoxStage(predictor, predictions, proposals))
    return stages


def detect(
    heads: Any, features: Features, proposals: list[Instances], min_score: float
) -> list[Instances]:
    """Return detections, best first, with masks and with `probs` over the thing classes.

    For cascade heads, `probs` are the mean over the stages, as the stock scores are.
    """
    if is_cascade(heads):  # each stage would add its rounding error to the boxes
        with no_autocast(proposals[0].proposal_boxes.device):
            stages = run_box_stages(heads, features, proposals)
    else:
        stages = run_box_stages(heads, features, proposals)
    per_stage = (x.predictor.predict_probs(x.predictions, x.proposals) for x in stages)
    probs = [torch.stack(per_image).mean(0) for per_image in zip(*per_stage, strict=True)]
    last = stages[-1].predictor
    found, kept = fast_rcnn_inference(
        last.predict_boxes(stages[-1].predictions, stages[-1].proposals),
        probs,
        [x.image_size for x in proposals],
        last.test_score_thresh,
        last.test_nms_thresh,
        last.test_topk_per_image,
    )
    for instances, image_probs, rows in zip(found, probs, kept, strict=True):
        instances.probs = image_probs[rows, :-1]
    return list(heads.forward_with_given_boxes(features, [x[x.scores >= min_score] for x in found]))
