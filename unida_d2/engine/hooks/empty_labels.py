"""Warns when self-training has no pseudo-labels to learn from."""

import logging

from detectron2.engine import HookBase

logger = logging.getLogger(__name__)

PATIENCE = 20  # steps in a row


class EmptyLabelsHook(HookBase):
    def __init__(self) -> None:
        self.empty_steps = 0

    def after_step(self) -> None:
        coverage, _ = self.trainer.storage.latest().get("pseudo_label_coverage", (None, 0))
        self.empty_steps = self.empty_steps + 1 if coverage == 0 else 0
        if self.empty_steps == PATIENCE:
            logger.warning(
                "No pseudo-labels for %d steps, so nothing is learnt from the target: train longer "
                "on the source, or lower UDA.SELF_TRAINING.THRESHOLD",
                PATIENCE,
            )
