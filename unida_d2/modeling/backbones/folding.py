"""Folds each BatchNorm into the convolution before it, whenever its statistics are constant.

That saves a pass over the activations. The weights are folded in every call, which costs little
more than casting them, so nothing is cached and the state dict does not change.
"""

from itertools import pairwise
from typing import Any

import torch
from timm.models import FeatureListNet
from timm.models.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn
from torchvision.ops import FrozenBatchNorm2d

# Modules in which a convolution's output goes to the next child, and nowhere else.
_CHAINS = (nn.Sequential, BasicBlock, Bottleneck, FeatureListNet)


class _Folds(nn.Module):
    @property
    def folded(self) -> bool:
        return isinstance(self, FrozenBatchNorm2d) or not (self.training or torch.is_grad_enabled())

    def forward(self, x: Tensor) -> Tensor:
        return x if self.folded else super().forward(x)


class FoldingNorm(_Folds, nn.BatchNorm2d):
    pass


class FoldingFrozenNorm(_Folds, FrozenBatchNorm2d):
    pass


class FoldingConv(nn.Conv2d):
    norm_place: tuple[nn.Module, str]  # looked up in each call, in case the norm was replaced

    def forward(self, input: Tensor) -> Tensor:
        norm: Any = getattr(*self.norm_place)
        if not getattr(norm, "folded", False):
            return super().forward(input)
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        bias = norm.bias - norm.running_mean * scale
        return self._conv_forward(input, self.weight * scale.view(-1, 1, 1, 1), bias)


_FOLDING: dict[type, type] = {nn.BatchNorm2d: FoldingNorm, FrozenBatchNorm2d: FoldingFrozenNorm}


def fold_norms(root: nn.Module) -> None:
    """Turn on folding for every suitable pair of convolution and BatchNorm in `root`."""
    for parent in (module for module in root.modules() if type(module) in _CHAINS):
        for (_, conv), (name, norm) in pairwise(parent.named_children()):
            if type(conv) is nn.Conv2d and conv.bias is None and type(norm) in _FOLDING:
                conv.__class__, norm.__class__ = FoldingConv, _FOLDING[type(norm)]
                vars(conv)["norm_place"] = parent, name
