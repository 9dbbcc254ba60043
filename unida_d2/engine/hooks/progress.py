"""Shows a progress bar for each stage."""

import sys
from typing import Any

from detectron2.engine import HookBase
from tqdm import tqdm


class ProgressHook(HookBase):
    """In a file or a pipe, the bar is redrawn every half minute."""

    def __init__(self) -> None:
        self.bar: Any = None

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
