"""A network's parameters for one target: ETM's target memory, and adapters of shared weights.

ETM is Kim, Yoo, Park and Kim, "Continual Unsupervised Domain Adaptation for Semantic Segmentation".
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..utils.registry import Registry

# A memory head is built as `head(site, spec)`. The network adds its output at that site.
TARGET_MEMORY_REGISTRY = Registry("UDA.MEMORY.HEAD")
_LOW_RANK_GAIN = 64  # divided by the rank, so that one learning rate suits every rank


class Site(NamedTuple):
    """A place in a network where a memory reads one map and adds to another."""

    inputs: int
    outputs: int
    deviation: float = 0.001  # the standard deviation of the initial weights


@dataclass(frozen=True)
class MemorySpec:
    """The options of a memory. Checkpoints store them, to rebuild the memory on loading."""

    head: str = "TargetMemory"
    local: bool = True
    pooled: bool = True
    rank: int | None = None  # of the adapters. None: there are none; 0: only norms and biases


@TARGET_MEMORY_REGISTRY.register()
class TargetMemory(nn.Module):
    """TM(h) = W_a h + ReLU(W_b GAP(h)), with 1x1 convolutions."""

    def __init__(self, site: Site, spec: MemorySpec) -> None:
        super().__init__()
        self.local, self.pooled = (
            nn.Conv2d(site.inputs, site.outputs, 1, bias=False) if wanted else None
            for wanted in (spec.local, spec.pooled)
        )
        for weight in self.parameters():
            nn.init.normal_(weight, std=site.deviation)

    def forward(self, features: Tensor) -> Tensor:
        added = self.local(features) if self.local else features.new_zeros(())
        if self.pooled:
            added = added + F.relu(self.pooled(features.mean((2, 3), keepdim=True)))
        return added


class Adapter(nn.Module):
    """A learnt update of one weight: LoRA (Hu et al., ICLR 2022), or full if that is smaller."""

    def __init__(self, shape: torch.Size, rank: int) -> None:
        super().__init__()
        self.low_rank = self.size(shape, rank) < shape.numel()
        if self.low_rank:
            columns = shape[1:].numel()
            self.up = nn.Parameter(torch.zeros(shape[0], rank))
            self.down = nn.Parameter((2 * torch.rand(rank, columns) - 1) / math.sqrt(columns))
        else:
            self.change = nn.Parameter(torch.zeros(shape))

    @staticmethod
    def size(shape: torch.Size, rank: int) -> int:
        low_rank = rank * (shape[0] + shape[1:].numel()) if len(shape) > 1 else math.inf
        return int(min(shape.numel(), low_rank))

    def forward(self, weight: Tensor) -> Tensor:
        if not self.low_rank:
            return weight + self.change
        rows = weight.movedim(1, -1)  # the memory layout of a channels-last convolution
        gain = _LOW_RANK_GAIN / max(len(self.down), 1)
        changed = torch.addmm(rows.flatten(1), self.up, self.down, alpha=gain)
        return changed.view(rows.shape).movedim(-1, 1)


class Memory(nn.Module):
    """One target's memory: a head for each of the network's sites, and optional adapters.

    The network calls it at each site and adds the result. `shared` are the weights to adapt.
    """

    def __init__(
        self, spec: MemorySpec, sites: Sequence[Site], shared: Mapping[str, Tensor]
    ) -> None:
        super().__init__()
        self.spec = spec
        head = TARGET_MEMORY_REGISTRY.get(spec.head)
        self.heads = nn.ModuleList(head(site, spec) for site in sites)
        self.adapters = nn.ModuleDict()
        if spec.rank is not None:
            for name, weight in shared.items():
                if Adapter.size(weight.shape, spec.rank):
                    self.adapters[name.replace(".", "/")] = Adapter(weight.shape, spec.rank)

    def forward(self, features: Tensor, site: int = 0) -> Tensor:
        return self.heads[site](features)

    def adapt(self, shared: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return this target's version of each shared weight that has an adapter."""
        named = ((key.replace("/", "."), adapter) for key, adapter in self.adapters.items())
        return {name: adapter(shared[name]) for name, adapter in named}


def adapted_names(state: Iterable[str], prefix: str = "") -> set[str]:
    """Return the weights that have an adapter, from a memory's state dict keys under `prefix`."""
    prefix += "adapters."
    adapters = (key.removeprefix(prefix) for key in state if key.startswith(prefix))
    return {key.partition(".")[0].replace("/", ".") for key in adapters}


def sgd_factor(memory: Memory | None) -> float:
    """Return the learning rate factor at which adapters change a weight as fast as SGD would."""
    rank = memory.spec.rank if memory else None
    # The squared norm of each row of `Adapter.down` starts near 1/3.
    return min(1, 3 * (rank / _LOW_RANK_GAIN) ** 2) if rank else 1


def largest_rank(shared: Mapping[str, Tensor], budget: float) -> int | None:
    """Return the highest rank up to 256 whose adapters have at most `budget` parameters in all."""
    fitting = (
        rank
        for rank in range(256, -1, -1)
        if sum(Adapter.size(weight.shape, rank) for weight in shared.values()) <= budget
    )
    return next(fitting, None)
