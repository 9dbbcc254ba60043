"""Adds adaptation to a trainer of the user's own."""

from dataclasses import replace
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.modeling import PanopticFPN
from torch import Tensor, nn

from ..data.loading.loader import TrainLoader
from ..data.loading.samples import Batch
from ..data.loading.stages import build_stages, stage_at
from ..methods.self_training.method import SelfTraining
from ..modeling import Network
from ..modeling.wrappers.panoptic_fpn import PanopticFPNNetwork
from ..utils.errors import UserError


class HMCHook(HookBase):
    """Self-training with HMC for any `DefaultTrainer` on a PanopticFPN or one of our networks.

    The trainer keeps its own loader, optimiser and checkpoints. In a target's steps, this adds
    the loss on `SOLVER.IMS_PER_BATCH` target images to the losses that the model returns.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        if not cfg.UDA.TARGETS or tuple(cfg.UDA.METHODS) != ("self_training",):
            raise UserError("HMCHook needs UDA.TARGETS, and only self_training in UDA.METHODS")
        cfg = cfg.clone()
        cfg.defrost()
        cfg.SEED, cfg.SOLVER.IMS_PER_BATCH = max(cfg.SEED, 0), 2 * cfg.SOLVER.IMS_PER_BATCH
        self.stages = build_stages(cfg)
        pastes = bool(cfg.UDA.SELF_TRAINING.PASTE_SHARE)
        self.loader = TrainLoader(cfg, self.stages, with_source=pastes)
        self.model: Any = getattr(model, "module", model)  # inside DistributedDataParallel
        if isinstance(self.model, PanopticFPN):
            network = PanopticFPNNetwork(cfg, self.stages[0].reader.classes, self.model)
            self.network: Network = network.to(self.model.device)
        elif isinstance(self.model, Network):
            self.network = self.model
        else:
            raise UserError(f"HMCHook cannot adapt a {type(self.model).__name__}")
        self.method = SelfTraining(cfg, self.network).to(self.network.device)
        self.batch = Batch([], [])

    def before_train(self) -> None:
        self.loader.start = self.trainer.start_iter
        self.batches = iter(self.loader)
        # Inside the model's own call, so that DistributedDataParallel sees the gradients.
        self.handle = self.model.register_forward_hook(self._add_losses)

    def before_step(self) -> None:
        stage = stage_at(self.stages, self.trainer.iter)
        if stage.target and (self.trainer.iter == stage.steps.start or not self.method.started):
            self.method.start_stage(self.network, stage)
        self.batch = next(self.batches)
        if self.batch.target:
            self.batch = self.method.prepare(self.batch)

    def _add_losses(self, model: nn.Module, inputs: Any, losses: Any) -> Any:
        batch = self.batch
        if not (batch.target and model.training and torch.is_grad_enabled()):
            return losses
        self.batch = replace(batch, target=[])
        output = self.network.run([sample.image for sample in batch.target])
        return losses | self.method.losses(batch, output, output)

    def after_step(self) -> None:
        if (stage := stage_at(self.stages, self.trainer.iter)).target:
            self.method.finish_step(self.network, stage)

    def after_train(self) -> None:
        self.handle.remove()
        self.batches.close()

    def teacher_weights(self) -> dict[str, Tensor]:
        """The moving average of the model, which usually scores higher. The model can load it."""
        return (self.method.teacher if self.method.started else self.network).state_dict()

    def state_dict(self) -> dict[str, Any]:
        """Detectron2's trainer stores this in its checkpoints."""
        return self.method.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state)
