"""Converts a panoptic label to the output format of Detectron2's models."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import torch
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..structures import Classes, PanopticLabel, resample

OUTPUTS = ("panoptic_seg", "sem_seg", "instances")


def detectron2_outputs(
    label: PanopticLabel, classes: Classes, wanted: Collection[str] = OUTPUTS
) -> dict[str, Any]:
    """Return "panoptic_seg", the other `wanted` outputs, and `classes` under "classes".

    Things and stuff share one numbering, which is the position in `classes`.
    """
    numbers, scores = label.classes.tolist(), label.scores().tolist()
    segments = [
        {"id": id_, "category_id": number, "isthing": classes[number].isthing, "score": score}
        for id_, (number, score) in enumerate(zip(numbers, scores, strict=True), 1)
    ]
    outputs: dict[str, Any] = {"panoptic_seg": (label.ids.int(), segments), "classes": classes}
    if "sem_seg" in wanted:
        outputs["sem_seg"] = _semantic_planes(label, classes)
    if "instances" in wanted:
        isthing = label.crowd.new_tensor([s["isthing"] for s in segments])
        things = replace(label, confidence=None).select(isthing)
        ids = torch.arange(1, len(things) + 1, device=label.ids.device)
        outputs["instances"] = Instances(
            label.size,
            pred_boxes=Boxes(things.boxes()),
            pred_classes=things.classes,
            pred_masks=things.ids == ids[:, None, None],
            scores=things.scores(),
        )
    return outputs


def _semantic_planes(label: PanopticLabel, classes: Classes) -> Tensor:
    """Return (C, H, W) one-hot planes, in which a void pixel has its most likely class.

    Where that is the hidden background or is not known, void pixels are in an extra last plane.
    Detectron2's visualiser does not draw that plane.
    """
    count = len(classes)
    numbers = label.paint(label.classes, count)
    if classes.background is not None:
        count += 1
    elif label.fallback_classes is not None:
        fallback = resample(label.fallback_classes, label.size)
        numbers = torch.where(numbers == count, fallback, numbers)
    else:
        count += int(numbers.max() == count)
    planes = numbers.new_zeros((count, *label.size), dtype=torch.uint8)
    return planes.scatter_(0, numbers[None], 1)
