"""Steps the learning rate schedules."""

from typing import Any

from detectron2.engine import hooks


class StageLRScheduler(hooks.LRScheduler):
    """Unlike the stock hook, it follows the trainer's optimisers from stage to stage."""

    def before_train(self) -> None:
        pass

    def after_step(self) -> None:
        highest = max(group["lr"] for group in self.trainer.optimizer.param_groups)
        self.trainer.storage.put_scalar("lr", highest, smoothing_hint=False)
        if self.trainer.iter + 1 < self.trainer.stage.steps.stop:
            for scheduler in self.trainer.schedulers:
                scheduler.step()

    def state_dict(self) -> dict[str, Any]:
        """A resumed run rebuilds its schedulers and steps them forward."""
        return {}
