"""Chooses the pictures that are most worth labelling, from their features and predictions.

With few labels, typical pictures of clusters teach more than uncertain ones (Hacohen et al.,
"Active Learning on a Budget", ICML 2022). Shapes: P pictures, K clusters, D channels, C classes.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice

import cv2
import numpy as np

SHORTLIST = 4  # pictures of each cluster that are predicted on
_RESTARTS, _MAX_STEPS = 8, 30  # of k-means
_LEAST_SHARE = 0.25  # of the mean size; a smaller cluster is taken for outliers
_CELLS = 32  # a side of a thumbnail
# How much a cell may change in a near-duplicate of a very dark picture, and of an ordinary one.
_DARK_CHANGE, _ORDINARY_CHANGE = 2, 8


def thumbnail(picture: np.ndarray) -> np.ndarray:
    """Return the mean colours by which near-duplicates of an (H, W, 3) picture are found."""
    return cv2.resize(picture, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)


def choose(
    features: np.ndarray,
    thumbnails: Sequence[np.ndarray],
    count_segments: Callable[[list[int]], np.ndarray],
    count: int,
    seed: int = 0,
) -> list[int]:
    """Return `count` rows of the (P, D) `features`, or fewer if the rest are near-duplicates.

    `count_segments` takes n rows, and returns their (n, C) numbers of predicted segments. It is
    called at most once, with up to `SHORTLIST` x `count` rows. Larger clusters come first.
    """
    if count >= len(features):
        return list(filter(_Distinct(thumbnails).add, range(len(features))))
    features = features / np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    features = features - features.mean(0)
    listed = _Distinct(thumbnails)
    shortlists = [
        list(islice(filter(listed.add, members), min(SHORTLIST, (len(members) + 1) // 2)))
        for members in _large_clusters(features, count, np.random.default_rng(seed))
    ]
    chosen = _richest([rows for rows in shortlists if rows], count_segments)
    return _fill(features, _Distinct(thumbnails, chosen), count)


class _Distinct:
    """Rows of which no two are near-duplicates."""

    def __init__(self, thumbnails: Sequence[np.ndarray], rows: Iterable[int] = ()) -> None:
        self.thumbnails, self.rows = thumbnails, list(rows)

    def add(self, row: int) -> bool:
        """Add the row unless it is a near-duplicate, and return whether it was added."""
        cells = self.thumbnails[row]
        change = np.clip(cells.std() / 4, _DARK_CHANGE, _ORDINARY_CHANGE)
        if any(cv2.norm(cells, self.thumbnails[n], cv2.NORM_INF) <= change for n in self.rows):
            return False
        self.rows.append(row)
        return True


def _large_clusters(features: np.ndarray, count: int, rng: np.random.Generator) -> list[list[int]]:
    """Return up to `count` clusters. More are made if some hold only outliers, such as blanks."""
    clusters = _clusters(features, count, rng)
    least = _LEAST_SHARE * len(features) / count
    if outliers := sum(len(members) < least for members in clusters):
        clusters = _clusters(features, count + outliers, rng)
    return clusters[:count]


def _clusters(features: np.ndarray, count: int, rng: np.random.Generator) -> list[list[int]]:
    """Return the rows of each cluster, from its centre outwards. The largest comes first."""
    attempts = (_k_means(features, count, rng) for _ in range(_RESTARTS))
    cluster, distances = min(attempts, key=lambda attempt: float(attempt[1].sum()))
    order = distances.argsort(kind="stable")
    members = [order[cluster[order] == number].tolist() for number in np.unique(cluster)]
    return sorted(members, key=len, reverse=True)


def _k_means(
    features: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's cluster, and its squared distance to the centre. It starts as k-means++."""
    seeds = [int(rng.integers(len(features)))]
    nearest = _squared_distances(features, features[seeds])[:, 0].astype(float)
    while len(seeds) < count and nearest.any():
        seeds.append(int(rng.choice(len(features), p=nearest / nearest.sum())))
        nearest = np.minimum(nearest, _squared_distances(features, features[seeds[-1:]])[:, 0])
    centres, cluster = features[seeds], np.full(len(features), -1)
    for _ in range(_MAX_STEPS):
        distances = _squared_distances(features, centres)
        previous, cluster = cluster, distances.argmin(1)
        if (cluster == previous).all():
            break
        centres = np.stack([features[cluster == number].mean(0) for number in np.unique(cluster)])
    return cluster, distances.min(1)


def _squared_distances(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the (P, K) table."""
    rows, columns = (np.einsum("nd,nd->n", x, x) for x in (features, centres))
    table: np.ndarray = rows[:, None] + columns - 2 * (features @ centres.T)
    return table.clip(0)


def _richest(
    shortlists: list[list[int]], count_segments: Callable[[list[int]], np.ndarray]
) -> list[int]:
    """Take from each shortlist the picture that adds most segments, or else the first.

    A class counts more if few pictures have it, and less the more of it has been taken already.
    """
    rows = [row for shortlist in shortlists for row in shortlist]
    segments = count_segments(rows)
    weights = (segments > 0).sum(0).clip(1) ** -0.5
    of_row, taken, chosen = dict(zip(rows, segments, strict=True)), np.zeros(len(weights)), []
    for shortlist in shortlists:
        values = [np.sqrt(taken + of_row[row]) @ weights for row in shortlist]
        chosen.append(shortlist[int(np.argmax(values))])
        taken += of_row[chosen[-1]]
    return chosen


def _fill(features: np.ndarray, chosen: _Distinct, count: int) -> list[int]:
    """Make up for clusters that gave no picture, with those least like the chosen ones."""
    untried = np.setdiff1d(np.arange(len(features)), chosen.rows)
    nearest = _squared_distances(features, features[chosen.rows]).min(1)
    while len(chosen.rows) < count and len(untried):
        untried = untried[(-nearest[untried]).argsort(kind="stable")]
        added = (n for n, row in enumerate(untried.tolist(), 1) if chosen.add(row))
        untried = untried[next(added, len(untried)) :]
        latest = _squared_distances(features, features[chosen.rows[-1:]])[:, 0]
        nearest = np.minimum(nearest, latest)
    return chosen.rows
