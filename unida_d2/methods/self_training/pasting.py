"""Pastes labelled segments onto a target crop."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...data.loading.samples import Sample
from ...structures import UNKNOWN, PanopticLabel


def paste_source(source: Sample, target: Sample, share: float, isthing: Tensor) -> Sample:
    """Paste a random `share` of the source's segments onto the target, at the same position."""
    assert source.label is not None and target.label is not None
    candidates = (~source.label.crowd).nonzero()[:, 0]
    chosen = candidates[torch.randperm(len(candidates))[: math.ceil(share * len(candidates))]]
    top = source.label.select(torch.isin(torch.arange(len(source.label)), chosen))
    (height, width), (rows, columns) = target.label.size, top.size
    margins = (0, width - columns, 0, height - rows)  # a negative one cuts
    top = top.warp(lambda ids: F.pad(ids, margins, value=UNKNOWN))
    image = torch.where(top.ids != UNKNOWN, F.pad(source.image, margins), target.image)
    label = _lay_over(target.label, top.to(target.label.ids.device))
    return replace(target, image=image, label=label.merge_stuff(isthing))


def paste_things(labelled: Sample, target: Sample, share: float, isthing: Tensor) -> Sample:
    """Like `paste_source`, for things alone, so that the target's scene stays whole."""
    assert labelled.label is not None
    things = labelled.label.select(isthing.cpu()[labelled.label.classes])
    return paste_source(replace(labelled, label=things), target, share, isthing)


def _lay_over(under: PanopticLabel, top: PanopticLabel) -> PanopticLabel:
    return PanopticLabel(
        torch.where(top.ids != UNKNOWN, top.ids + len(under), under.ids),
        torch.cat([under.classes, top.classes]),
        torch.cat([under.crowd, top.crowd]),
        torch.cat([under.weights, top.weights]),
    ).drop_empty()
