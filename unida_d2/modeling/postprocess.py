"""From per-query masks to one panoptic label, and from that to Detectron2's outputs."""

from collections.abc import Collection
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.structures import Boxes, Instances
from torch import Tensor

from ..data.classes import Classes
from ..structures import UNKNOWN, PanopticLabel, Size, enlarge
from .loss import Queries
from .points import MASK_STRIDE
from .semantic import VALUES_AT_ONCE

OUTPUTS = ("panoptic_seg", "sem_seg", "instances")


def merge_queries(
    image: Queries, size: Size, isthing: Tensor, keys: CfgNode, threshold: float
) -> PanopticLabel:
    """A pixel goes to the highest class score x mask probability among the masks that hold it.

    `keys` is `MODEL.UNIDAFORMER`. `threshold` is the lowest class score to keep.
    """
    probs = image.class_logits[-1].softmax(1)[:, :-1]
    scores, classes = probs.max(1)
    kept = (scores > threshold).nonzero()[:, 0]
    confidence = scores.new_zeros(size)
    ids = classes.new_full(size, UNKNOWN)
    mask_areas = []
    if len(kept):
        logits, step = image.mask_logits(kept), max(1, VALUES_AT_ONCE // ids.numel())
        for first in range(0, len(kept), step):
            masks = enlarge(logits[first : first + step], MASK_STRIDE, image.size, size)
            for row, mask in enumerate(masks, first):
                held = mask > 0
                mask_areas.append(held.count_nonzero())
                claim = mask.sigmoid_().mul_(scores[kept[row]])
                ids.masked_fill_(held & (claim > confidence), row + 1)
                torch.maximum(confidence, claim.mul_(held), out=confidence)
    label = PanopticLabel.of(ids, classes[kept], probs=probs[kept], confidence=confidence)
    if not len(label):
        return label
    areas = label.areas()
    whole = (areas >= keys.OVERLAP_THRESHOLD * torch.stack(mask_areas)) | ~isthing[label.classes]
    # Summed by rows first, since one float32 sum over millions of pixels stops growing.
    claims = confidence.new_zeros(size[0], len(label) + 1).scatter_add_(1, ids, confidence).sum(0)
    sure = claims[1:] > keys.MASK_THRESHOLD * areas * label.scores()
    return label.select(whole & sure).merge_stuff(isthing)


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
