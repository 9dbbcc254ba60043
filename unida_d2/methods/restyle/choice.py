"""Chooses the style in which source crops are nearest to the target's, in frozen features."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.loading.samples import Sample
from ..frozen_transformer import FrozenTransformer
from .style import Style

_PATCH_PIXELS = 16
_MAX_PATCHES = 400  # per crop; all pairs of patches are compared
_MIN_GAIN = 1.0  # in similarity, for which a look, and then the grain, is worth applying


@dataclass(frozen=True)
class Trial:
    style: Style
    similarity: float  # to the target, up to 100
    example: Tensor  # the first source crop in this style


def choose_style(
    transformer: FrozenTransformer,
    sources: Sequence[Sample],
    targets: Sequence[Sample],
    looks: Sequence[str],
    grain: bool,
) -> tuple[Style, list[Trial]]:
    """Return the best style and all that were tried: each look, and the best one with grain."""
    wanted = _patches(transformer, targets)

    def trial(style: Style) -> Trial:
        styled = list(map(style.apply, sources, targets))
        return Trial(style, _similarity(_patches(transformer, styled), wanted), styled[0].image)

    trials = [trial(Style(look)) for look in looks]
    best = max(trials, key=lambda x: x.similarity + _MIN_GAIN * (x.style == Style()))
    if grain:
        trials.append(trial(replace(best.style, grain=True)))
        if trials[-1].similarity > best.similarity + _MIN_GAIN:
            best = trials[-1]
    return best.style, trials


def _patches(transformer: FrozenTransformer, samples: Sequence[Sample]) -> Tensor:
    """Return (blocks, N, D) unit vectors, from an early, a middle and the last block."""
    blocks = sorted({max(1, transformer.depth // part) for part in (4, 2, 1)})
    grids = (transformer(x.image, blocks, _PATCH_PIXELS).flatten(0, 1) for x in samples)
    vectors = torch.cat([x[:: -(-len(x) // _MAX_PATCHES)] for x in grids])
    return F.normalize(vectors.unflatten(1, (len(blocks), -1)).transpose(0, 1), dim=2)


def _similarity(ours: Tensor, theirs: Tensor) -> float:
    """Return the mean cosine between a patch and its nearest on the other side, as a percentage."""
    tables = (a @ b.T for a, b in zip(ours, theirs, strict=True))
    means = [table.amax(axis).mean() for table in tables for axis in (0, 1)]
    return 100 * float(torch.stack(means).mean())
