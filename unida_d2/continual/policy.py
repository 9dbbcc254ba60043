"""What trains on a target, and how fast: the rules behind `UDA.MEMORY.KIND`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from detectron2.config import CfgNode
from torch import Tensor

from ..utils.errors import UserError
from .domains import Domains
from .memory import Memory, MemorySpec, largest_rank, sgd_factor

Weights = Mapping[str, Tensor]


def default_memory_kind(targets: list[str], earlier_targets: Mapping[str, bool]) -> str:
    """Return what "auto" means. `earlier_targets` says for each whether it has a memory."""
    several = len(set(targets)) > 1 or has_targets_to_keep(targets, earlier_targets)
    return "isolated" if targets and several else "none"


def has_targets_to_keep(targets: list[str], earlier_targets: Mapping[str, bool]) -> bool:
    """Return whether a change of the shared weights could make the model forget a target."""
    return any(earlier_targets.values()) or bool(earlier_targets.keys() - set(targets))


@dataclass(frozen=True)
class MemoryPolicy:
    kind: str  # "isolated", "etm" or "none"
    spec: MemorySpec
    share: float  # an isolated memory's largest size, as a share of the shared weights
    router_images: int
    freeze_norm_on_targets: bool
    adapter_lr_factor: float
    later_head_lr_factor: float

    @classmethod
    def from_config(cls, cfg: CfgNode) -> MemoryPolicy:
        memory, solver = cfg.UDA.MEMORY, cfg.UDA.SOLVER
        kind = memory.KIND if memory.KIND != "auto" else default_memory_kind(cfg.UDA.TARGETS, {})
        return cls(
            kind=kind,
            spec=MemorySpec(memory.HEAD, memory.LOCAL, memory.POOLED),
            share=memory.SHARE,
            router_images=memory.ROUTER_IMAGES,
            freeze_norm_on_targets=solver.FREEZE_NORM_ON_TARGETS,
            adapter_lr_factor=solver.ADAPTER_LR_FACTOR,
            later_head_lr_factor=solver.LATER_HEAD_LR_FACTOR,
        )

    @property
    def trains_shared_weights(self) -> bool:
        """Whether the shared weights train on a target. They always do on the source."""
        return self.kind != "isolated"

    def updates_norm_statistics(self, target: str | None) -> bool:
        return not target or (self.trains_shared_weights and not self.freeze_norm_on_targets)

    def new_memory(
        self, build: Callable[[MemorySpec], Memory], shared: Weights, adaptable: Weights
    ) -> Memory | None:
        """Return a new target's memory. Only the `adaptable` of the `shared` get adapters."""
        if self.kind == "none":
            return None
        memory = build(self.spec)
        if self.trains_shared_weights:
            return memory
        budget = self.share * sum(weight.numel() for weight in shared.values())
        rank = largest_rank(adaptable, budget - sum(w.numel() for w in memory.parameters()))
        if rank is None:
            raise UserError(
                f"UDA.MEMORY.SHARE: {self.share} of this model is too little for a memory"
            )
        return build(replace(self.spec, rank=rank))

    def select_trained_weights(self, domains: Domains, shared: Weights, target: str | None) -> None:
        """Freeze the other targets' memories, and the shared weights beside an isolated memory."""
        domains.requires_grad_(False)
        if memory := domains.memory(target):
            memory.requires_grad_(True)
            if not self.trains_shared_weights:
                for weight in shared.values():
                    weight.requires_grad_(False)

    def adapter_factor(self, memory: Memory | None, optimizer: str) -> float:
        """Return the adapters' factor of the rate of the weights that they adapt."""
        return self.adapter_lr_factor if optimizer == "adamw" else sgd_factor(memory)

    def head_factor(self, domains: Domains, target: str | None) -> float:
        """Return the factor of the rate of the shared weights outside the backbone."""
        return self.later_head_lr_factor if target and len(domains.targets) > 1 else 1
