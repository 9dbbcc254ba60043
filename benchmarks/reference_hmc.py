"""HMC's equations written plainly, one full-size mask at a time, in NumPy.

The tests hold `unida_d2.hmc` to this, and speed.py times it. It shares no code with the package.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.special import softmax

from unida_d2.hmc import Centroids, Rules
from unida_d2.structures import PanopticLabel


@dataclass
class Mask:
    pixels: np.ndarray  # (H, W) bool
    number: int  # its class
    probs: np.ndarray  # (C,)

    @property
    def score(self) -> float:
        return float(self.probs[self.number])


def masks_of(label: PanopticLabel) -> list[Mask]:
    assert label.probs is not None
    ids = label.ids.numpy()
    rows = zip(label.classes.tolist(), label.probs.numpy(), strict=True)
    return [Mask(ids == id_, number, probs) for id_, (number, probs) in enumerate(rows, 1)]


def _enlarge(grid: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    y, x = (
        ((np.arange(n) + 0.5) * m / n).astype(int) for m, n in zip(grid.shape, shape, strict=True)
    )
    return grid[np.ix_(y, x)]


class ReferenceHMC:
    def __init__(
        self,
        features: np.ndarray,
        superpixels: np.ndarray,
        centroids: Centroids,
        isthing: Sequence[bool],
        rules: Rules,
    ) -> None:
        """`features`: (D, h, w). `superpixels`: (H, W)."""
        self.superpixels, self.isthing, self.rules = superpixels, isthing, rules
        self.means, self.counts = centroids.means.numpy(), centroids.counts.numpy()
        self.whiten = np.linalg.cholesky(centroids.precision.numpy())
        self.l1 = centroids.distance == "l1"
        self.vectors = features.reshape(len(features), -1).T
        self.grid = features.shape[1:]
        self.cells = _enlarge(np.arange(len(self.vectors)).reshape(self.grid), superpixels.shape)
        self.sizes = np.bincount(superpixels.ravel())
        self.scores = self.closeness(self.vectors)

    def __call__(self, masks: list[Mask], stages: Sequence[str]) -> list[Mask]:
        for stage in stages:
            masks = [mask for mask in getattr(self, stage)(masks) if mask.pixels.any()]
        return masks

    def closeness(self, vectors: np.ndarray) -> np.ndarray:
        scores = np.full((len(vectors), len(self.means)), -1e30, np.float32)
        points, means = (
            (vectors, self.means) if self.l1 else (vectors @ self.whiten, self.means @ self.whiten)
        )
        for c in np.flatnonzero(self.counts):
            if self.l1:
                scores[:, c] = -np.abs(points - means[c]).sum(1)
            else:
                scores[:, c] = np.log(self.counts[c]) - np.square(points - means[c]).sum(1) / 2
        return scores

    def region(self, masks: list[Mask]) -> list[Mask]:
        probabilities, changed = softmax(self.scores, 1), []
        for mask in masks:
            shares = (
                np.bincount(self.cells[mask.pixels], minlength=len(self.vectors))
                / mask.pixels.sum()
            )
            if self.rules.pool_features:
                weights = softmax(
                    self.closeness((shares.astype(np.float32) @ self.vectors)[None])[0]
                )
            else:
                weights = shares @ probabilities
            number = (
                int(np.argmax(weights * mask.probs)) if self.counts[mask.number] else mask.number
            )
            changed.append(Mask(mask.pixels, number, mask.probs))
        return self.merge_stuff(changed)

    def superpixel(self, masks: list[Mask]) -> list[Mask]:
        if not self.rules.union:
            return self.fill(masks, [self.count(mask.pixels) for mask in masks])
        taken, grown = np.zeros(self.superpixels.shape, bool), list(masks)
        for i in reversed(np.argsort([mask.score for mask in masks], kind="stable")):
            union = (self.count(masks[i].pixels) > 0)[self.superpixels]
            grown[i] = Mask(union & ~taken, masks[i].number, masks[i].probs)
            taken |= union
        return grown

    def pixel(self, masks: list[Mask]) -> list[Mask]:
        height, width = self.superpixels.shape
        blocks = (width + 3) // 4, (height + 3) // 4
        planes = [cv2.resize(plane.reshape(self.grid), blocks) for plane in self.scores.T]
        nearest = _enlarge(np.argmax(planes, 0), (height, width))
        votes = np.array(
            [self.count(nearest == c) for c in range(len(self.means))]
        ) / self.sizes.clip(1)
        kept = []
        for mask in masks:
            agrees = (votes[mask.number] >= self.rules.keep_share) | (self.counts[mask.number] == 0)
            kept.append(Mask(mask.pixels & agrees[self.superpixels], mask.number, mask.probs))
        if not self.rules.fill:
            return kept
        winner = votes.argmax(0)
        kept = self.fill(kept, [self.count(m.pixels) * (winner == m.number) for m in kept])
        unknown = self.unknown(kept)
        for c in np.flatnonzero(~np.array(self.isthing)):
            if not any(mask.number == c for mask in kept):
                kept.append(Mask(np.zeros_like(unknown), int(c), np.eye(len(votes))[c]))
            taker = [mask for mask in kept if mask.number == c][-1]
            taker.pixels |= unknown & (votes[c] >= 0.8)[self.superpixels]
        return kept

    def count(self, pixels: np.ndarray) -> np.ndarray:
        """How many of `pixels` each superpixel holds."""
        return np.bincount(self.superpixels[pixels], minlength=len(self.sizes))

    def unknown(self, masks: list[Mask]) -> np.ndarray:
        free = np.ones(self.superpixels.shape, bool)
        for mask in masks:
            free &= ~mask.pixels
        return free

    def fill(self, masks: list[Mask], claims: list[np.ndarray]) -> list[Mask]:
        best, owner = np.ones_like(self.sizes), np.full(len(self.sizes), -1)
        for i, claim in enumerate(claims):
            owner[claim >= best] = i
            best = np.maximum(best, claim)
        offered = np.where(self.unknown(masks), owner[self.superpixels], -1)
        return [Mask(m.pixels | (offered == i), m.number, m.probs) for i, m in enumerate(masks)]

    def merge_stuff(self, masks: list[Mask]) -> list[Mask]:
        merged = []
        for mask in masks:
            if self.isthing[mask.number]:
                merged.append(mask)
                continue
            group = [other for other in masks if other.number == mask.number]
            if mask is max(group, key=lambda other: other.score):
                merged.append(Mask(np.any([m.pixels for m in group], 0), mask.number, mask.probs))
        return merged
