"""Saves checkpoints periodically, and at the end of each stage."""

from detectron2.engine import hooks

from ...checkpoint.run_folder import HEALTHY
from ...data.loading.stages import file_suffix


class CheckpointHook(hooks.PeriodicCheckpointer):
    """The checkpointer prunes old files, since the stock hook forgets its files on resuming."""

    def step(self, iteration: int, **kwargs: object) -> None:
        stages, stage = self.trainer.stages, self.trainer.stage
        if iteration + 1 == stage.steps.stop:
            self.checkpointer.save(f"model_{file_suffix(stages, stage)}", **kwargs)
            if self.checkpointer.save_to_disk:
                (self.trainer.folder / HEALTHY).unlink(missing_ok=True)
        elif self.period > 0 and (iteration + 1) % self.period == 0:
            self.checkpointer.save(f"model_{iteration:07d}", **kwargs)
