"""The losses of the `centers` head, on points that favour small segments.

Shapes: P points of all images, C classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor

from ....structures import PanopticLabel
from ....utils import distributed
from ..loss import dice_loss
from ..points import Points
from .maps import CellMaps, split


class _Truth(NamedTuple):
    """What the labels say at each point."""

    y: Tensor
    x: Tensor
    rows: Tensor
    classes: Tensor
    weights: Tensor  # of the point's segment; 0 in an image without a known pixel
    crowd: Tensor
    offsets: Tensor  # (P, 4) to the sides of the segment's box
    centrality: Tensor  # 1 at the segment's most central point, and 0 at its box's sides


@dataclass(frozen=True)
class CentersLoss:
    """The fields are the keys of `MODEL.UNIDAFORMER.LOSS`."""

    dense: float = 5.0
    dice: float = 5.0
    center: float = 10.0
    offset: float = 5.0
    num_points: int = 4096

    @classmethod
    def from_config(cls, cfg: CfgNode) -> "CentersLoss":
        keys = cfg.MODEL.UNIDAFORMER.LOSS
        return cls(keys.DENSE, keys.DICE, keys.CENTER, keys.OFFSET, keys.NUM_POINTS)

    def __call__(
        self, images: Sequence[CellMaps], labels: Sequence[PanopticLabel], isthing: Tensor
    ) -> dict[str, Tensor]:
        # A source label is still on the CPU, where sampling need not wait for the device.
        truths = zip(*map(self._sample, images, labels), strict=True)
        truth = _Truth(*(torch.cat(parts).to(isthing.device) for parts in truths))
        per_image = zip(images, *(x.split(self.num_points) for x in truth[:3]), strict=True)
        vectors = [Points(*points).read(image.maps) for image, *points in per_image]
        logits, centers, offsets = split(torch.cat(vectors))
        single = isthing[truth.classes] & ~truth.crowd
        on_things = truth.weights * single

        inner, outer = (_area(f(offsets, truth.offsets)) for f in (torch.minimum, torch.maximum))
        union = _area(offsets) + _area(truth.offsets) - inner
        iou = inner / union
        # A centre scores only as high as its box is good, so the score also ranks the things.
        wanted = single * truth.centrality * iou.detach()
        center = F.binary_cross_entropy_with_logits(centers, wanted, reduction="none")
        center = center * (centers.sigmoid() - wanted).abs()  # most points are easy
        dense = F.cross_entropy(logits, truth.classes, reduction="none")
        dice, classes = _class_dice(logits, truth, len(images))

        things = single.sum()
        points = things.new_full((), len(logits))
        counts = distributed.normaliser(torch.stack([points, things, classes]).float())
        return {
            "loss_dense": self.dense * (dense * truth.weights).sum() / counts[0],
            "loss_dice": self.dice * dice / counts[2],
            "loss_center": self.center * (center * truth.weights * ~truth.crowd).sum() / counts[0],
            "loss_offset": self.offset * ((2 - iou - union / outer) * on_things).sum() / counts[1],
        }

    def _sample(self, image: CellMaps, label: PanopticLabel) -> _Truth:
        if label.size != image.size:
            raise ValueError(f"a label of size {label.size} for an image of size {image.size}")
        if not len(label) or not label.ids.any():
            nothing = label.weights.new_zeros(1)
            everywhere = torch.ones_like(label.ids)
            label = PanopticLabel.of(everywhere, [0], weights=nothing, crowd=nothing == 0)
        points = Points.sample(label, self.num_points)
        places = torch.stack([points.x, points.y], 1) + 0.5
        boxes = label.boxes()[points.rows]
        before, after = places - boxes[:, :2], boxes[:, 2:] - places
        centrality = (torch.minimum(before, after) / torch.maximum(before, after)).prod(1).sqrt()
        # The middle of its box may lie outside a bent or partly hidden thing.
        highest = centrality.new_zeros(len(label)).scatter_reduce_(
            0, points.rows, centrality, "amax"
        )
        return _Truth(
            points.y,
            points.x,
            points.rows,
            label.classes[points.rows],
            label.weights[points.rows],
            label.crowd[points.rows],
            torch.cat([before, after], 1),
            centrality / highest[points.rows],
        )


def _area(offsets: Tensor) -> Tensor:
    return (offsets[:, 0] + offsets[:, 2]) * (offsets[:, 1] + offsets[:, 3])


def _class_dice(logits: Tensor, truth: _Truth, images: int) -> tuple[Tensor, Tensor]:
    """Return the sum of the Dice losses of each image's classes, and how many there are."""
    probs = logits.softmax(1).unflatten(0, (images, -1))
    classes, weights = (x.view(images, -1) for x in (truth.classes, truth.weights))

    def per_class(values: Tensor) -> Tensor:
        return values.new_zeros(images, logits.shape[1]).scatter_add(1, classes, values)

    counts = per_class(torch.ones_like(weights))
    overlap = per_class(probs.gather(2, classes[..., None])[..., 0])
    mean_weights = per_class(weights) / counts.clamp(min=1)
    return (dice_loss(overlap, probs.sum(1), counts) * mean_weights).sum(), (counts > 0).sum()
