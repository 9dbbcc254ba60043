"""Shows a progress bar for each stage, and the time left for the whole run."""

import logging
import sys
import time
from typing import Any

from detectron2.engine import HookBase
from detectron2.utils import comm
from tqdm import tqdm

from .time_left import StageWork, TimeLeft, in_words, trial_pace

logger = logging.getLogger(__name__)
# A narrow terminal cuts the line's end, so the time left comes early.
_BAR = "{desc}: {n_fmt}/{total_fmt}{postfix}, {rate_fmt} |{bar}|"


class ProgressHook(HookBase):
    """In a file or a pipe, the bar is redrawn every half minute."""

    time_left: TimeLeft

    def __init__(self) -> None:
        self.bar: Any = None
        self._step_started = 0.0

    def before_train(self) -> None:
        trainer, first = self.trainer, self.trainer.start_iter
        images = max(1, trainer.cfg.SOLVER.IMS_PER_BATCH // comm.get_world_size())
        stages = []
        for stage in (stage for stage in trainer.stages if stage.steps.stop > first):
            has_teacher = any(x.makes_pseudo_labels for x in trainer.adaptation.methods_in(stage))
            stages.append(StageWork.of(stage, images, has_teacher))
        if not stages:
            return
        # A CPU takes as long for each picture of a batch as for one alone.
        at_once = 1 if trainer.model.device.type == "cpu" else trainer.cfg.UDA.IMS_PER_PASS or None
        self.time_left = TimeLeft(stages, trial_pace(trainer.model, stages[0].crops[:at_once]))
        logger.info(
            "Time left for the whole run: roughly %s for %d steps, plus scoring",
            in_words(self.time_left.seconds(first)),
            trainer.max_iter - first,
        )

    def before_step(self) -> None:
        stage = self.trainer.stage
        if self.bar is None:
            self.bar = tqdm(
                desc=f"adapting to {stage.target}" if stage.target else "training on the source",
                total=len(stage.steps),
                initial=self.trainer.iter - stage.steps.start,
                unit="step",
                mininterval=0.5 if sys.stderr.isatty() else 30,
                maxinterval=60,
                dynamic_ncols=True,
                bar_format=_BAR,
                postfix=self._left_after(self.trainer.iter),
            )
        self._step_started = time.perf_counter()

    def after_step(self) -> None:
        if not self.trainer.adaptation.is_waiting(self.trainer.stage):  # those steps do less
            self.time_left.record(self.trainer.iter, time.perf_counter() - self._step_started)
        loss = self.trainer.storage.history("total_loss").median(20)
        left = self._left_after(self.trainer.iter + 1)
        self.bar.set_postfix_str(f"{left}, loss={loss:.2f}", refresh=False)
        self.bar.update()
        if self.bar.n == self.bar.total:
            self.after_train()

    def after_train(self) -> None:
        if self.bar is not None:
            self.bar.close()
        self.bar = None

    def _left_after(self, steps_done: int) -> str:
        return f"{in_words(self.time_left.seconds(steps_done))} left in all"
