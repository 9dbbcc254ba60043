"""Adds adaptation to a trainer of the user's own."""

from contextlib import ExitStack
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from torch import Tensor, nn

from ..checkpoint.weights import load_weights
from ..config import check_values
from ..config.values import editable_copy
from ..data.loading.loader import TrainLoader
from ..data.loading.samples import SOURCE, TARGET, Batch
from ..data.loading.stages import build_stages, stage_at
from ..methods.base import without_source_methods
from ..methods.self_training import SelfTraining
from ..modeling import as_network
from ..utils.errors import UserError
from .adaptation_model import method_classes
from .hooks import EmptyLabelsHook
from .preflight import check_teacher
from .train_loop import log_scalars, read_scalars


class HMCHook(HookBase):
    """Self-training with HMC for any `DefaultTrainer` on a PanopticFPN or one of our networks.

    The trainer keeps its own loader, optimiser and checkpoints. In a target's steps, this adds
    the loss on `SOLVER.IMS_PER_BATCH` target images to the losses that the model returns. After
    the last step, the model and model_final.pth have the teacher's weights.
    """

    def __init__(self, cfg: CfgNode, model: nn.Module) -> None:
        check_values(cfg)
        cfg = editable_copy(cfg)
        # The trainer loads the source itself, so it cannot be restyled.
        cfg.UDA.METHODS = without_source_methods(cfg)
        if cfg.UDA.TARGET_LABELS:
            raise UserError("HMCHook does not read UDA.TARGET_LABELS: add them to DATASETS.TRAIN")
        kinds = list(method_classes(cfg).values())
        if len(kinds) != 1 or not issubclass(kinds[0], SelfTraining):
            raise UserError("HMCHook needs UDA.TARGETS, and only self_training in UDA.METHODS")
        cfg.SOLVER.IMS_PER_BATCH *= 2
        self.stages = build_stages(cfg)
        skip = () if cfg.UDA.SELF_TRAINING.PASTE_SHARE else (SOURCE,)
        self.loader = TrainLoader(cfg, self.stages, skip)
        self.model: Any = getattr(model, "module", model)  # inside DistributedDataParallel
        self.network = as_network(self.model, cfg)
        self.method = kinds[0](cfg, self.network).to(self.network.device)
        self.cfg, self.cleanup = cfg, ExitStack()
        self.batch: Batch | None = None
        self.empty_labels = EmptyLabelsHook()

    def before_train(self) -> None:
        if self.trainer.start_iter == 0 and self.stages[0].target:
            check_teacher(self.cfg, self.stages, self._untrained_parts())
        self.batches = self.loader.from_step(self.trainer.start_iter)
        self.cleanup.callback(self.batches.close)
        self.empty_labels.trainer = self.trainer
        # Inside the model's own call, so that DistributedDataParallel sees the gradients.
        self.cleanup.enter_context(self.model.register_forward_hook(self._add_losses))

    def _untrained_parts(self) -> list[str] | None:
        """Try `MODEL.WEIGHTS` on the teacher, which is overwritten when its stage starts."""
        if not self.cfg.MODEL.WEIGHTS:
            return None
        try:
            return load_weights(self.cfg.MODEL.WEIGHTS, self.method.teacher)
        except UserError:  # the trainer's own checkpointer is more lenient, and has the last word
            return []

    def before_step(self) -> None:
        stage, batch = stage_at(self.stages, self.trainer.iter), next(self.batches)
        if stage.target:
            if self.trainer.iter == stage.steps.start or not self.method.started:
                self.method.start_stage(self.network, stage)
            self.batch = self.method.prepare(batch)

    def _add_losses(self, model: nn.Module, inputs: Any, losses: Any) -> Any:
        if self.batch is None or not (model.training and torch.is_grad_enabled()):
            return losses
        batch, self.batch = self.batch, None
        output = self.network.run([sample.image for sample in batch.samples[TARGET]])
        return losses | self.method.losses(batch, {TARGET: output})

    def after_step(self) -> None:
        trainer, stage = self.trainer, stage_at(self.stages, self.trainer.iter)
        if not stage.target:
            return
        self.method.finish_step(self.network, stage)
        log_scalars(read_scalars(self.method.metrics(), self.network.device))
        self.empty_labels.after_step()
        if trainer.iter + 1 == trainer.max_iter:
            self.model.load_state_dict(self.teacher_weights())
            if checkpointer := getattr(trainer, "checkpointer", None):
                # The trainer's own hook may have saved the student before this one ran.
                checkpointer.save("model_final", iteration=trainer.iter)

    def after_train(self) -> None:
        self.cleanup.close()

    def teacher_weights(self) -> dict[str, Tensor]:
        """Return the moving average of the model, as a state dict that the model can load."""
        return (self.method.teacher if self.method.started else self.network).state_dict()

    def state_dict(self) -> dict[str, Any]:
        """Detectron2's trainer stores this in its checkpoints."""
        return self.method.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.method.load_state_dict(state)
