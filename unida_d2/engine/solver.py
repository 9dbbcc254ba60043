"""The optimiser and the learning rate schedule of one stage."""

from functools import partial
from typing import Any

import torch
from detectron2 import solver as stock
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR, LRScheduler

from ..config.stock_keys import STAGE_POLY
from ..config.values import editable_copy
from ..continual.policy import MemoryPolicy
from ..data.loading.stages import Stage
from ..modeling import Network
from ..utils.errors import as_user_error

_NORMS = (nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


def stage_config(cfg: CfgNode, stage: Stage) -> CfgNode:
    """Return a copy of `cfg` with the steps, the target and the learning rate of `stage`."""
    cfg = editable_copy(cfg)
    cfg.SOLVER.MAX_ITER = len(stage.steps)
    cfg.UDA.TARGETS = (stage.target,) if stage.target else ()
    if stage.target:
        cfg.SOLVER.BASE_LR *= cfg.UDA.SOLVER.TARGET_LR_FACTOR
    return cfg


def optimizer_name(cfg: CfgNode, network: Network) -> str:
    name: str = cfg.UDA.SOLVER.OPTIMIZER
    return network.default_optimizer if name == "auto" else name


def build_optimizer(cfg: CfgNode, network: Network) -> Optimizer:
    """`cfg` is a `stage_config`."""
    groups, keys = _parameter_groups(cfg, network), cfg.SOLVER
    with as_user_error("SOLVER.CLIP_GRADIENTS.CLIP_TYPE", ValueError):
        adamw, sgd = (
            maybe_add_gradient_clipping(cfg, x) for x in (torch.optim.AdamW, torch.optim.SGD)
        )
    if optimizer_name(cfg, network) == "adamw":
        return adamw(groups, keys.BASE_LR, fused=True)
    return sgd(groups, keys.BASE_LR, keys.MOMENTUM, nesterov=keys.NESTEROV)


def _parameter_groups(cfg: CfgNode, network: Network) -> list[dict[str, Any]]:
    """Biases, norms, embeddings and adapters have no weight decay, unless a stock key sets one.

    Stored optimiser state goes by position, so the order of groups and weights must not change.
    """
    keys, policy = cfg.SOLVER, MemoryPolicy.from_config(cfg)
    target = next(iter(cfg.UDA.TARGETS), None)
    backbone_factor = cfg.UDA.SOLVER.BACKBONE_LR_FACTOR
    if backbone_factor < 0:
        backbone_factor = network.default_backbone_lr_factor
    role_factors = {
        "adapter": policy.adapter_factor(
            network.domains.memory(target), optimizer_name(cfg, network)
        ),
        "head": policy.head_factor(network.domains, target),
    }
    owners = {w: module for module in network.modules() for w in module.parameters(recurse=False)}
    groups: dict[tuple[object, ...], dict[str, Any]] = {}
    for name, weight in network.named_parameters():
        if not weight.requires_grad:
            continue
        in_memory = name.startswith("domains.")
        adapted = name.partition(".adapters.")[2].replace("/", ".") if in_memory else ""
        name = adapted or name  # an adapter's rate follows that of the weight that it adapts
        in_backbone, own_factor = network.in_backbone(name), network.own_lr_factor(name)
        role = "adapter" if adapted else "memory" if in_memory else "shared"
        factor = own_factor if own_factor is not None else backbone_factor if in_backbone else 1
        factor *= role_factors.get("head" if role == "shared" and not in_backbone else role, 1)
        is_matrix = weight.ndim > 1 and not adapted and not isinstance(owners[weight], nn.Embedding)
        decay = keys.WEIGHT_DECAY * is_matrix
        if isinstance(owners[weight], _NORMS):
            decay = keys.WEIGHT_DECAY_NORM or 0.0
        if name.endswith(".bias"):
            factor *= keys.BIAS_LR_FACTOR
            decay = decay if keys.WEIGHT_DECAY_BIAS is None else keys.WEIGHT_DECAY_BIAS
        options = {"lr": keys.BASE_LR * factor, "weight_decay": decay}
        key = role, in_backbone, is_matrix, own_factor, *options.values()
        groups.setdefault(key, {"params": [], **options})["params"].append(weight)
    return list(groups.values())


def build_lr_scheduler(cfg: CfgNode, optimizer: Optimizer) -> LRScheduler:
    """`cfg` is a `stage_config`. Any name but "StagePolyLR" goes to Detectron2."""
    if cfg.SOLVER.LR_SCHEDULER_NAME != STAGE_POLY:
        with as_user_error("SOLVER.LR_SCHEDULER_NAME", ValueError):
            return stock.build_lr_scheduler(cfg, optimizer)
    keys = cfg.UDA.SOLVER
    shape = keys.WARMUP_SHARE, keys.DECAY_SHARE, keys.DECAY_POWER
    return LambdaLR(optimizer, partial(_warmup_poly, cfg.SOLVER.MAX_ITER, *shape))


def _warmup_poly(steps: int, warmup: float, decay: float, power: float, step: int) -> float:
    rise = min(1, (step + 1) / max(warmup * steps, 1))
    return float(rise * max(0, 1 - decay * step / steps) ** power)


def load_optimizer_state(optimizer: Optimizer, state: dict[str, Any]) -> None:
    """Load the state, but keep the rates and decays, which follow from the config and the step."""
    groups = [
        stored | {key: group[key] for key in ("lr", "initial_lr", "weight_decay") if key in group}
        for stored, group in zip(state["param_groups"], optimizer.param_groups, strict=True)
    ]
    optimizer.load_state_dict({**state, "param_groups": groups})
