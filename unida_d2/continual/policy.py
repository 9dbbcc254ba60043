"""What becomes of a network's weights when it meets a target, as `UDA.MEMORY` says."""

import logging
from dataclasses import replace

from detectron2.config import CfgNode

from ..data.loading.stages import Stage
from ..modeling import Network
from ..utils.errors import UserError
from .domains import SOURCE
from .memory import Memory, MemorySpec, largest_rank

logger = logging.getLogger(__name__)


def start_target(keys: CfgNode, network: Network, stage: Stage) -> None:
    """Store the look of the stage's target, and give it a memory."""
    domains, count = network.domains, keys.ROUTER_IMAGES
    if not domains.names:
        domains.add_domain(SOURCE, (sample.image for sample in stage.whole_sources(count)))
    memory = None if keys.KIND == "none" else _new_memory(keys, network)
    domains.add_domain(
        stage.name, (sample.teacher_image for sample in stage.whole_targets(count)), memory
    )
    domains.to(network.device)
    if memory := domains.memory(stage.name):
        logger.info("The memory for %s has %d parameters", stage.name, _size(memory))


def _size(memory: Memory) -> int:
    return sum(weight.numel() for weight in memory.parameters())


def _new_memory(keys: CfgNode, network: Network) -> Memory:
    spec = MemorySpec(keys.HEAD, keys.LOCAL, keys.POOLED)
    memory = network.new_memory(spec)
    if keys.KIND != "isolated":
        return memory
    shared = network.shared_weights()
    budget = keys.SHARE * sum(weight.numel() for weight in shared.values())
    if (rank := largest_rank(shared, budget - _size(memory))) is None:
        raise UserError(f"UDA.MEMORY.SHARE: {keys.SHARE} of this model is too little for a memory")
    return network.new_memory(replace(spec, rank=rank))


def choose_trained_weights(keys: CfgNode, network: Network, stage: Stage) -> None:
    """Earlier memories are always fixed. So are the shared weights, beside an isolated memory."""
    network.domains.requires_grad_(False)
    if memory := network.domains.memory(stage.target):
        memory.requires_grad_(True)
        if keys.KIND == "isolated":
            for weight in network.shared_weights().values():
                weight.requires_grad_(False)


def settle_memory(cfg: CfgNode, earlier_targets: dict[str, bool]) -> None:
    """Replace "auto" in `cfg`, given the start model's targets and whether each has a memory."""
    uda = cfg.UDA
    if SOURCE in uda.TARGETS:
        raise UserError(f"UDA.TARGETS: {SOURCE!r} names the source domain; write ./{SOURCE}")
    protected = any(earlier_targets.values()) or bool(earlier_targets.keys() - set(uda.TARGETS))
    if uda.MEMORY.KIND == "auto":
        continual = uda.METHODS and uda.TARGETS and (protected or len(set(uda.TARGETS)) > 1)
        uda.MEMORY.KIND = "isolated" if continual else "none"
    if protected and uda.TARGETS and uda.SOURCE_ITERS < 0:
        uda.SOURCE_ITERS = 0  # source steps would move the weights that earlier targets rest on
    if any(earlier_targets.values()) and (uda.SOURCE_ITERS or not uda.TARGETS):
        logger.warning("Training on the source changes the weights that the model's memories adapt")
