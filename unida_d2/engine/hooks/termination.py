"""Hooks of the training loop."""

import signal
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.engine import HookBase
from tqdm import tqdm

from ...data.loading.stages import Stage, stage_at
from ...utils import distributed

TERMINATED = 128 + signal.SIGTERM  # the exit status by which shells and schedulers know it


class TerminationHook(HookBase):
    """After a SIGTERM to any rank, all finish their step, call `save` and exit."""

    def __init__(self, save: Callable[[], None], device: torch.device) -> None:
        self.save, self.device = save, device
        self.asked = False
        self.previous: Any = None

    def before_train(self) -> None:
        if threading.current_thread() is threading.main_thread():
            self.previous = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "asked", True))

    def after_step(self) -> None:
        asked = distributed.all_reduce_sum(torch.tensor(int(self.asked), device=self.device))
        if asked and self.trainer.iter + 1 < self.trainer.max_iter:
            self.save()
            raise SystemExit(TERMINATED)

    def after_train(self) -> None:
        if self.previous is not None:
            signal.signal(signal.SIGTERM, self.previous)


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
