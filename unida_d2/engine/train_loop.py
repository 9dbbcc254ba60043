"""One training step, on any number of devices and in any number of passes."""

import math
import time
from collections.abc import Generator, Iterable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch
from detectron2.engine import SimpleTrainer
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ..data.loading.samples import Batch
from ..data.loading.stages import Stage
from ..utils import distributed
from ..utils.errors import UserError
from .adaptation_model import AdaptationModel


class TrainLoop(SimpleTrainer):
    """Takes the place of Detectron2's `SimpleTrainer`. Its `model` is the network."""

    stage: Stage
    batches: Generator[Batch]
    optimizer: Optimizer
    method_optimizer: Optimizer | None = None

    def __init__(
        self, adaptation: AdaptationModel, data_loader: Iterable[Any], images_per_pass: int = 0
    ) -> None:
        super().__init__(adaptation.network, (), None)  # an iterator would start the workers
        self.adaptation, self.data_loader = adaptation.train(), data_loader
        self.images_per_pass = images_per_pass
        self.clip_norm = math.inf
        self.steps_done = 0
        self._wrapped: Any = None
        self._norms: list[nn.Module] = []

    @property
    def optimizers(self) -> dict[str, Optimizer]:
        named = {"optimizer": self.optimizer, "method_optimizer": self.method_optimizer}
        return {name: optimizer for name, optimizer in named.items() if optimizer is not None}

    def set_stage(self, stage: Stage) -> None:
        """Choose the weights that train in `stage`."""
        self.stage, self._wrapped = stage, None
        domains, shared = self.model.domains, self.model.shared_weights()
        self.adaptation.policy.select_trained_weights(domains, shared, stage.target)

    def run_step(self) -> None:
        if self._wrapped is None:
            self._wrap()
        stage = self.stage
        updates_norms = self.adaptation.policy.updates_norm_statistics(stage.target)
        for norm in self._norms:
            norm.training = updates_norms
        passed = (self.iter - stage.steps.start) / len(stage.steps)
        self.model.set_progress(1 if stage.target else passed)

        started = time.perf_counter()
        if (batch := next(self.batches, None)) is None:
            raise UserError(f"the training loader has no more images at step {self.iter}")
        data_time = time.perf_counter() - started
        losses = self._backward(replace(batch, domain=stage.target))
        trained = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        self._check_and_log(losses, nn.utils.clip_grad_norm_(trained, self.clip_norm), data_time)
        for optimizer in self.optimizers.values():
            optimizer.step()
            optimizer.zero_grad()
        if updates_norms:  # each device normalises by its own images, but all keep one average
            buffers = [b for norm in self._norms for b in norm.buffers() if b.is_floating_point()]
            distributed.all_reduce_mean(buffers)
        self.adaptation.finish_step(stage)
        self.steps_done = self.iter + 1

    def _wrap(self) -> None:
        """DistributedDataParallel fixes the set of trained weights, so each stage has its own."""
        kind = nn.modules.batchnorm._BatchNorm
        self._norms = [module for module in self.model.modules() if isinstance(module, kind)]
        self._wrapped = self.adaptation
        if comm.get_world_size() > 1:
            self._wrapped = DistributedDataParallel(
                self.adaptation, broadcast_buffers=False, find_unused_parameters=True
            )

    def _backward(self, batch: Batch) -> dict[str, Tensor]:
        passes = batch.split(self.images_per_pass)
        totals: dict[str, Tensor] = {}
        for part in passes:
            more_follow = part is not passes[-1] and self._wrapped is not self.adaptation
            with self._wrapped.no_sync() if more_follow else nullcontext():
                share = len(part) / len(batch)
                losses = {k: share * loss for k, loss in self._wrapped(part, self.stage).items()}
                if not losses:
                    raise UserError(f"the stage {self.stage.name} has no labels and no other loss")
                torch.stack(list(losses.values())).sum().backward()
            for name, loss in losses.items():
                totals[name] = totals.get(name, 0) + loss.detach()
        return totals

    def _check_and_log(self, losses: dict[str, Tensor], norm: Tensor, data_time: float) -> None:
        """The one place where the loop waits for the device. It comes before the weights change."""
        means = distributed.all_reduce_sum(torch.stack(list(losses.values())))
        losses = dict(zip(losses, means / comm.get_world_size(), strict=True))
        metrics = self.adaptation.metrics(self.stage)
        values = read_scalars({**metrics, **losses, "grad_norm": norm}, means.device)
        total = sum(values[name] for name in losses)
        if not math.isfinite(total + values["grad_norm"]):
            raise FloatingPointError("the loss or its gradient is not finite")
        log_scalars({**values, "total_loss": total, "data_time": data_time})


def read_scalars(scalars: Mapping[str, Tensor], device: torch.device) -> dict[str, float]:
    """Copy scalars from the device in one transfer."""
    values = [torch.as_tensor(x, device=device).detach().float() for x in scalars.values()]
    return dict(zip(scalars, torch.stack(values).tolist() if values else [], strict=True))


def log_scalars(values: Mapping[str, float]) -> None:
    get_event_storage().put_scalars(**{k: v for k, v in values.items() if not math.isnan(v)})
