"""The optimiser and its schedule."""

from typing import Any

import torch
from detectron2.config import CfgNode
from torch import nn

from ..data.stages import Stage
from .learner import Learner


def build_optimizer(cfg: CfgNode, learner: Learner) -> torch.optim.Optimizer:
    """AdamW with gradient clipping. Biases, norms and embeddings have no weight decay."""
    network = learner.network
    backbone = set(network.backbone.parameters())
    embeddings = {m.weight for m in network.modules() if isinstance(m, nn.Embedding)}
    members: dict[tuple[bool, bool], list[nn.Parameter]] = {}
    for p in network.parameters():
        if p.requires_grad:
            members.setdefault((p in backbone, p.ndim > 1 and p not in embeddings), []).append(p)
    groups: list[dict[str, Any]] = [
        {
            "params": parameters,
            "lr": cfg.SOLVER.BASE_LR * (cfg.UDA.SOLVER.BACKBONE_LR_FACTOR if in_backbone else 1),
            "weight_decay": cfg.SOLVER.WEIGHT_DECAY * decays,
        }
        for (in_backbone, decays), parameters in members.items()
    ]
    groups += [group for method in learner.each_method() for group in method.parameter_groups()]
    optimizer = torch.optim.AdamW(groups, lr=cfg.SOLVER.BASE_LR, fused=True)
    trained = [p for parameters in members.values() for p in parameters]

    def clip(*_: Any) -> None:
        if not nn.utils.clip_grad_norm_(trained, cfg.UDA.SOLVER.CLIP_NORM).isfinite():
            raise FloatingPointError("the gradient is not finite")

    optimizer.register_step_pre_hook(clip)
    return optimizer


def rate_factor(keys: CfgNode, stage: Stage, step: int) -> float:
    """What the base rates are multiplied by at `step`. `keys` is `UDA.SOLVER`."""
    done, steps = step - stage.steps.start, len(stage.steps)
    warm_up = min(1, (done + 1) / max(keys.WARMUP_SHARE * steps, 1))
    peak = keys.TARGET_LR_FACTOR if stage.target else 1
    return float(peak * warm_up * (1 - done / steps) ** keys.DECAY_POWER)
