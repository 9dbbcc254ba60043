"""One training step, on any number of devices and in any number of passes."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import TrainerBase
from detectron2.utils import comm
from detectron2.utils.events import get_event_storage
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..continual.policy import choose_trained_weights
from ..data.loading.loader import TrainLoader
from ..data.loading.samples import Batch
from ..data.loading.stages import Stage, stage_at
from ..utils import distributed
from .adaptation_model import AdaptationModel
from .solver import Solver


class TrainLoop(TrainerBase):
    """Takes the place of Detectron2's `SimpleTrainer`. A step depends on its number alone."""

    def __init__(
        self,
        cfg: CfgNode,
        learner: AdaptationModel,
        loader: TrainLoader,
        on_start: Callable[[Stage], None],
    ) -> None:
        """`on_start` sees each stage once the methods are ready, before its first step."""
        super().__init__()
        self.on_start = on_start
        self.cfg, self.learner, self.data_loader = cfg, learner, loader
        self.batches = iter(loader)  # it starts at the first `next`
        self.model: Any = learner.train()
        self.solver: Solver | None = None
        self.norms: Sequence[nn.Module] = []
        self.learning_norms: Sequence[nn.Module] = []

    @property
    def optimizer(self) -> torch.optim.Optimizer | None:
        return self.solver.optimizer if self.solver else None

    def enter(self, stage: Stage) -> Solver:
        """Each stage trains its own set of weights, as if it were a run of its own."""
        uda, network = self.cfg.UDA, self.learner.network
        choose_trained_weights(uda.MEMORY, network, stage)
        self.solver = Solver(self.cfg, self.learner, stage)
        fixed = uda.SOLVER.FREEZE_NORM_ON_TARGETS or uda.MEMORY.KIND == "isolated"
        norms = [m for m in network.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]
        self.norms, self.learning_norms = norms, [] if stage.target and fixed else norms
        self.model = self.learner  # the old wrapper lets go of the weights before a new one is made
        if comm.get_world_size() > 1:
            self.model = DistributedDataParallel(
                self.learner, broadcast_buffers=False, find_unused_parameters=True
            )
        return self.solver

    def run_step(self) -> None:
        stage = stage_at(self.data_loader.stages, self.iter)
        seeds = np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))
        if self.iter == stage.steps.start:
            self.learner.start_stage(stage)
            self.on_start(stage)
            self.enter(stage)
        assert self.solver is not None
        for norm in self.norms:
            norm.training = bool(self.learning_norms)
        passed = (self.iter - stage.steps.start) / len(stage.steps)
        self.learner.network.set_progress(1 if stage.target else passed)

        started = time.perf_counter()
        batch = next(self.batches)
        waited = time.perf_counter() - started
        losses = self._backward(batch)
        values = (
            distributed.all_reduce_sum(torch.stack(list(losses.values()))) / comm.get_world_size()
        ).tolist()
        if not np.isfinite(values).all():
            raise FloatingPointError("the loss is not finite")
        rate = self.solver.step(self.iter)
        # Each device normalises by its own images, but all keep the same statistics.
        distributed.all_reduce_mean(
            [b for n in self.learning_norms for b in n.buffers() if b.is_floating_point()]
        )
        self.learner.finish_step(stage)

        storage, named = get_event_storage(), dict(zip(losses, values, strict=True))
        storage.put_scalars(total_loss=sum(values), data_time=waited, **named)
        storage.put_scalar("lr", rate, smoothing_hint=False)

    def _backward(self, batch: Batch) -> dict[str, Tensor]:
        passes = batch.split(self.cfg.UDA.IMS_PER_PASS)
        totals: dict[str, Tensor] = {}
        for part in passes:
            waits = part is not passes[-1] and self.model is not self.learner
            with self.model.no_sync() if waits else nullcontext():
                share = len(part.source) / len(batch.source)
                losses = {name: share * loss for name, loss in self.model(part).items()}
                torch.stack(list(losses.values())).sum().backward()
            for name, loss in losses.items():
                totals[name] = totals.get(name, 0) + loss.detach()
        return totals
