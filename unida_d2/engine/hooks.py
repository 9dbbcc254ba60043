"""The hooks that make a Detectron2 training loop run in stages."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.utils import comm
from torch import nn
from tqdm import tqdm

from ..data.stages import Stage, stage_at
from .learner import Learner
from .solver import rate_factor


class StageHook(HookBase):
    """Sets the rates, BatchNorm's mode and the random state, from the step's number alone."""

    def __init__(
        self,
        cfg: CfgNode,
        learner: Learner,
        stages: Sequence[Stage],
        optimizer: torch.optim.Optimizer,
    ) -> None:
        self.keys, self.seed = cfg.UDA.SOLVER, cfg.SEED
        self.stages, self.optimizer = stages, optimizer
        self.base_rates = [group["lr"] for group in optimizer.param_groups]
        norms = nn.modules.batchnorm._BatchNorm
        self.norms = [m for m in learner.network.modules() if isinstance(m, norms)]

    def before_step(self) -> None:
        step = self.trainer.iter
        stage = stage_at(self.stages, step)
        if step == stage.steps.start:
            self.optimizer.state.clear()  # as if the stage were a run of its own
        factor = rate_factor(self.keys, stage, step)
        for group, rate in zip(self.optimizer.param_groups, self.base_rates, strict=True):
            group["lr"] = rate * factor
        self.trainer.storage.put_scalar("lr", max(self.base_rates) * factor, smoothing_hint=False)
        for norm in self.norms:
            norm.training = not (stage.target and self.keys.FREEZE_NORM_ON_TARGETS)
        seeds = np.random.SeedSequence([self.seed, step, comm.get_rank()])
        torch.manual_seed(int(seeds.generate_state(1)[0]))


class HMCHook(HookBase):
    """Starts and updates what methods learn outside the optimiser: teacher and centroids."""

    def __init__(self, learner: Learner, stages: Sequence[Stage]) -> None:
        self.learner, self.stages = learner, stages

    def before_step(self) -> None:
        stage = stage_at(self.stages, self.trainer.iter)
        if stage.target and self.trainer.iter == stage.steps.start:
            for method in self.learner.each_method():
                method.start_stage(self.learner.network, stage)

    def after_step(self) -> None:
        stage = stage_at(self.stages, self.trainer.iter)
        if stage.target:
            for method in self.learner.each_method():
                method.finish_step(self.learner.network, stage)


class ProgressHook(HookBase):
    """One progress bar per stage. In a file or pipe it is redrawn every half minute."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = stages
        self.bar: Any = None

    def before_step(self) -> None:
        stage = stage_at(self.stages, self.trainer.iter)
        if self.bar is None:
            self.bar = tqdm(
                desc=f"adapting to {stage.target}" if stage.target else "training on the source",
                total=len(stage.steps),
                initial=self.trainer.iter - stage.steps.start,
                unit="step",
                mininterval=0.5 if sys.stderr.isatty() else 30,
                maxinterval=60,
                dynamic_ncols=True,
            )

    def after_step(self) -> None:
        loss = self.trainer.storage.history("total_loss").median(20)
        self.bar.set_postfix(loss=f"{loss:.2f}", refresh=False)
        self.bar.update()
        if self.bar.n == self.bar.total:
            self.after_train()

    def after_train(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None
