"""One stage's optimisers, and their schedule."""

from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.solver.build import maybe_add_gradient_clipping
from torch import nn

from ..continual.memory import sgd_factor
from ..data.loading.stages import Stage
from ..modeling import Network
from ..modeling.backbones.vit import VitBackbone
from ..modeling.wrappers.panoptic_fpn import PanopticFPNNetwork
from .adaptation_model import AdaptationModel


class Solver:
    """The network's optimiser, and AdamW for the methods' own parameters if there are any."""

    def __init__(self, cfg: CfgNode, learner: AdaptationModel, stage: Stage) -> None:
        self.keys, self.stage = cfg.UDA.SOLVER, stage
        kind = self.keys.OPTIMIZER
        if kind == "auto":  # a stock config's rate is meant for SGD
            kind = "sgd" if isinstance(learner.network, PanopticFPNNetwork) else "adamw"
        groups = _groups(cfg, learner.network, stage, kind)
        self.clip_norm = self.keys.CLIP_NORM if kind == "adamw" else None
        self.trained = [weight for group in groups for weight in group["params"]]
        self.optimizer: torch.optim.Optimizer
        if kind == "adamw":
            self.optimizer = torch.optim.AdamW(groups, lr=cfg.SOLVER.BASE_LR, fused=True)
        else:
            self.optimizer = maybe_add_gradient_clipping(cfg, torch.optim.SGD)(
                groups, cfg.SOLVER.BASE_LR, cfg.SOLVER.MOMENTUM, nesterov=cfg.SOLVER.NESTEROV
            )
        self.optimizers = {"optimizer": self.optimizer}
        own = [group for method in learner.each_method() for group in method.parameter_groups()]
        if own and stage.target:
            self.optimizers["method_optimizer"] = torch.optim.AdamW(own, lr=cfg.SOLVER.BASE_LR)
        self.base_rates = [group["lr"] for group in self._all_groups()]

    def _all_groups(self) -> list[dict[str, Any]]:
        return [group for each in self.optimizers.values() for group in each.param_groups]

    def step(self, step: int) -> float:
        """Apply the gradients, and return the network's highest rate."""
        factor = rate_factor(self.keys, self.stage, step)
        for group, rate in zip(self._all_groups(), self.base_rates, strict=True):
            group["lr"] = rate * factor
        if not nn.utils.clip_grad_norm_(self.trained, self.clip_norm or torch.inf).isfinite():
            raise FloatingPointError("the gradient is not finite")
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        return float(max(group["lr"] for group in self.optimizer.param_groups))

    def state_dict(self) -> dict[str, Any]:
        return {name: optimizer.state_dict() for name, optimizer in self.optimizers.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, optimizer in self.optimizers.items():
            optimizer.load_state_dict(state[name])


def _groups(cfg: CfgNode, network: Network, stage: Stage, kind: str) -> list[dict[str, Any]]:
    """Biases, norms, embeddings and adapters have no weight decay."""
    keys, later = cfg.UDA.SOLVER, len(network.domains.targets) > 1
    # UniDAformer takes any backbone as a whole, but PanopticFPN's FPN is as new as its heads.
    trunk = f"{network.trunk}." if isinstance(network, PanopticFPNNetwork) else "backbone."
    vit = network.backbone if isinstance(network.backbone, VitBackbone) else None
    embeddings = {m.weight for m in network.modules() if isinstance(m, nn.Embedding)}
    members: dict[tuple[str, bool, bool, float | None], list[nn.Parameter]] = {}
    for name, weight in network.named_parameters():
        if weight.requires_grad:
            adapted = name.partition(".adapters.")[2] if name.startswith("domains.") else ""
            role = "adapter" if adapted else "memory" if name.startswith("domains.") else "shared"
            decays = weight.ndim > 1 and weight not in embeddings and not adapted
            name = adapted.replace("/", ".") or name
            own = vit.rate_factor(name.removeprefix(trunk)) if vit else None
            members.setdefault((role, name.startswith(trunk), decays, own), []).append(weight)
    groups = []
    for (role, in_backbone, decays, own), weights in members.items():
        factor = own if own is not None else keys.BACKBONE_LR_FACTOR if in_backbone else 1
        if role == "adapter":
            memory = network.domains.memory(stage.target)
            factor *= keys.ADAPTER_LR_FACTOR if kind == "adamw" else sgd_factor(memory)
        elif role == "shared" and not in_backbone and stage.target and later:
            factor *= keys.LATER_HEAD_LR_FACTOR
        rate, decay = cfg.SOLVER.BASE_LR * factor, cfg.SOLVER.WEIGHT_DECAY * decays
        groups.append({"params": weights, "lr": rate, "weight_decay": decay})
    return groups


def rate_factor(keys: CfgNode, stage: Stage, step: int) -> float:
    """What the base rates are multiplied by at `step`. `keys` is `UDA.SOLVER`."""
    done, steps = step - stage.steps.start, len(stage.steps)
    warm_up = min(1, (done + 1) / max(keys.WARMUP_SHARE * steps, 1))
    peak = keys.TARGET_LR_FACTOR if stage.target else 1
    return float(peak * warm_up * (1 - keys.DECAY_SHARE * done / steps) ** keys.DECAY_POWER)
