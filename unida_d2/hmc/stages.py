"""The three stages of HMC. Each maps a label to a label, so they work alone and in any order.

Shapes: H x W pixels, h x w feature cells, K masks, S superpixels, C classes, D channels.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from ..structures import UNKNOWN, PanopticLabel, look_up, resample
from .centroids import Centroids
from .slic import slic
from .tables import mask_means, overlaps

# The fraction of a superpixel's votes with which a stuff class fills it, if it has no mask there.
FILL_SHARE = 0.8


@dataclass(frozen=True)
class Rules:
    """The options of the stages. `UDA.HMC` describes each, and gives the paper's values."""

    pool_features: bool = False
    union: bool = False
    keep_share: float = 0.1
    fill: bool = True
    keep_radius: int = 0
    superpixel_size: int = 8
    compactness: float = 20.0


@dataclass(frozen=True)
class Evidence:
    """The stages' inputs for one image. Derived maps are computed when they are first needed."""

    image: Tensor  # (3, H, W) uint8 RGB
    features: Tensor  # (D, h, w) float32, over the same extent
    centroids: Centroids
    isthing: Tensor  # (C,)
    rules: Rules = Rules()

    @cached_property
    def superpixels(self) -> Tensor:
        """The (H, W) superpixel number of each pixel."""
        return slic(self.image, self.rules.superpixel_size, self.rules.compactness)

    @cached_property
    def num_superpixels(self) -> int:
        return int(self.superpixels.max()) + 1

    @cached_property
    def cell_scores(self) -> Tensor:
        """The (C, h, w) similarity of each cell to each centroid."""
        scores = self.centroids.scores(self.features.flatten(1).T)
        return scores.T.unflatten(1, self.features.shape[1:])

    @cached_property
    def nearest(self) -> Tensor:
        """The (H, W) nearest centroid of each pixel, from scores interpolated to stride 4."""
        height, width = self.image.shape[1:]
        size = math.ceil(height / 4), math.ceil(width / 4)
        scores = F.interpolate(self.cell_scores.clamp(min=-1e30)[None], size, mode="bilinear")
        return resample(scores[0].permute(1, 2, 0).max(2).indices, (height, width))

    def is_near(self, classes: Tensor) -> Tensor:
        """Return whether each of the (H, W) `classes` wins a cell within `keep_radius` cells."""
        count, height, width = self.cell_scores.shape
        wins = F.one_hot(self.cell_scores.argmax(0), count + 1).permute(2, 0, 1).float()
        near = F.max_pool2d(wins, 2 * self.rules.keep_radius + 1, 1, self.rules.keep_radius) > 0
        cells = torch.arange(height * width, device=classes.device).view(height, width)
        cells = resample(cells, (classes.shape[0], classes.shape[1]))
        return look_up(near.flatten(), torch.add(cells, classes, alpha=height * width))

    @cached_property
    def votes(self) -> Tensor:
        """The (S, C) fraction of each superpixel's pixels that are nearest to each centroid."""
        shape = self.num_superpixels, len(self.isthing)
        pairs = torch.add(self.nearest, self.superpixels, alpha=shape[1]).flatten()
        counts = pairs.bincount(minlength=math.prod(shape)).view(shape)
        return counts / counts.sum(1, keepdim=True).clamp(min=1)


def region(label: PanopticLabel, evidence: Evidence) -> PanopticLabel:
    """Eq. 2-4: weigh each mask's class probabilities by its similarity to the centroids."""
    if label.probs is None:
        raise ValueError("the region stage needs a label with class probabilities")
    centroids = evidence.centroids
    if evidence.rules.pool_features:
        weights = centroids.scores(mask_means(label, evidence.features)).softmax(1)
    else:
        weights = mask_means(label, evidence.cell_scores.softmax(0))
    best, classes = (weights * label.probs).max(1)
    reclassified = centroids.seen[label.classes] & (best > 0)
    return replace(label, classes=torch.where(reclassified, classes, label.classes)).merge_stuff(
        evidence.isthing
    )


def superpixel(label: PanopticLabel, evidence: Evidence) -> PanopticLabel:
    """Eq. 7: masks grow over the superpixels that they touch."""
    rows, touched, counts = overlaps(label, evidence.superpixels)
    if not evidence.rules.union:
        return _fill(label, evidence, _owners(label, evidence, rows, touched, counts))
    # Where the grown masks overlap, the higher score wins.
    ranks = label.scores().argsort(stable=True).argsort()
    owners = _owners(label, evidence, rows, touched, ranks[rows])
    return replace(label, ids=look_up(owners, evidence.superpixels))


def pixel(label: PanopticLabel, evidence: Evidence) -> PanopticLabel:
    """Eq. 8: a mask's pixels in a superpixel that votes against its class become unknown."""
    votes, rules = evidence.votes, evidence.rules
    # The extra column is for unknown pixels, which are never vetoed.
    vetoed = F.pad((votes < rules.keep_share) & evidence.centroids.seen, (0, 1))
    classes = label.paint(label.classes, votes.shape[1])
    lost = look_up(
        vetoed.flatten(), torch.add(classes, evidence.superpixels, alpha=vetoed.shape[1])
    )
    if rules.keep_radius:
        lost &= ~evidence.is_near(classes)
    label = label.mask_out(lost)
    if not rules.fill or not evidence.centroids.seen.any():
        return label

    share, winner = votes.max(1)
    rows, touched, counts = overlaps(label, evidence.superpixels)
    agrees = label.classes[rows] == winner[touched]
    owners = _owners(label, evidence, rows[agrees], touched[agrees], counts[agrees])
    unclaimed = (owners == UNKNOWN) & (share >= FILL_SHARE) & ~evidence.isthing[winner]
    wanted = winner[unclaimed].unique()
    label = label.append(wanted[~torch.isin(wanted, label.classes)])
    ids = torch.arange(1, len(label) + 1, device=winner.device)
    id_of_class = ids.new_zeros(votes.shape[1]).scatter_reduce_(0, label.classes, ids, "amax")
    return _fill(label, evidence, torch.where(unclaimed, id_of_class[winner], owners))


def _owners(
    label: PanopticLabel, evidence: Evidence, rows: Tensor, touched: Tensor, claims: Tensor
) -> Tensor:
    """Return the (S,) id with the largest claim to each superpixel. Higher ids win ties."""
    ids = len(label) + 1
    best = rows.new_full((evidence.num_superpixels,), UNKNOWN)
    return best.scatter_reduce_(0, touched, claims * ids + rows + 1, "amax") % ids


def _fill(label: PanopticLabel, evidence: Evidence, owners: Tensor) -> PanopticLabel:
    offered = look_up(owners, evidence.superpixels)
    return replace(label, ids=torch.where(label.ids == UNKNOWN, offered, label.ids))


STAGES: dict[str, Callable[[PanopticLabel, Evidence], PanopticLabel]] = {
    "region": region,
    "superpixel": superpixel,
    "pixel": pixel,
}


@torch.no_grad()
def calibration_steps(
    label: PanopticLabel, evidence: Evidence, stages: Sequence[str] = tuple(STAGES)
) -> list[PanopticLabel]:
    """Return `label`, and the label after each of `stages`. Empty masks are dropped."""
    steps = [label]
    for name in stages:
        steps.append(STAGES[name](steps[-1], evidence).drop_empty())
    return steps


def calibrate(
    label: PanopticLabel, evidence: Evidence, stages: Sequence[str] = tuple(STAGES)
) -> PanopticLabel:
    """Return `label` after all of `stages`."""
    return calibration_steps(label, evidence, stages)[-1]
