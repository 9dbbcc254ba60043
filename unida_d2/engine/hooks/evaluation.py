"""Scores the model periodically and after each stage, and keeps the history of those scores."""

from pathlib import Path
from typing import Any

from detectron2.engine import hooks
from detectron2.utils import comm

from ...data.loading.stages import Stage, file_suffix
from ...evaluation.forgetting import match_test_sets, stage_row, write_history
from ...evaluation.results import logged_scores, write_results
from ..identity import labelled_digest
from ..scoring import score


class StageEvalHook(hooks.EvalHook):
    """Unlike the stock hook, it also scores at the end of each stage, and writes the results."""

    def __init__(self, eval_period: int) -> None:
        super().__init__(eval_period, self._score)
        self.first_row: int | None = None  # of this run's stages, in the trainer's history
        self.digests: dict[str, str] = {}

    def before_train(self) -> None:
        """Score the model that adaptation starts from, or a stage that a stop left unscored."""
        trainer, done = self.trainer, self.trainer.start_iter
        self.digests = {name: labelled_digest(name) for name in trainer.cfg.DATASETS.TEST}
        trainer.history = match_test_sets(trainer.history, self.digests)
        if done == 0 and trainer.stages[0].target and trainer.cfg.MODEL.WEIGHTS:
            self._score_start()
        if done == 0 and trainer.history:
            trainer.history[-1]["continued"] = True
        if self.first_row is None:
            ended = sum(stage.steps.stop < done for stage in trainer.stages)
            self.first_row = max(0, len(trainer.history) - ended)
        for index, stage in enumerate(trainer.stages):
            unscored = len(trainer.history) <= self.first_row + index
            if done == stage.steps.stop and (unscored or not self._results_file(stage).exists()):
                self._score_stage(stage)

    def after_step(self) -> None:
        done, stage = self.trainer.iter + 1, self.trainer.stage
        if done == stage.steps.stop:
            self._score_stage(stage)
        elif self._period > 0 and done % self._period == 0:
            self._score()

    def after_train(self) -> None:
        pass

    def _score(self) -> None:
        trainer = self.trainer
        name, network = trainer.inference_network()
        trainer.results = score(trainer.test, trainer.cfg, network, name, trainer.history)
        scores = logged_scores(trainer.results)
        if len(trainer.results) == 1:  # also under Detectron2's names, as BestCheckpointer expects
            scores |= logged_scores(*trainer.results.values())
        trainer.storage.put_scalars(**scores, smoothing_hint=False)
        comm.synchronize()

    def _score_start(self) -> None:
        """If the model's own run scored it already, that row keeps its other test sets."""
        trainer = self.trainer
        self._score()
        name = trainer.start_stage_name
        row, position = stage_row(name, trainer.results, self.digests), len(trainer.history)
        if position and trainer.history[-1]["stage"] == name:
            position -= 1
            row["scores"] = trainer.history[-1]["scores"] | row["scores"]
        self._record(row, position, trainer.folder / "results_source.json")

    def _score_stage(self, stage: Stage) -> None:
        """The stage's checkpoint is saved again, now with its scores."""
        trainer = self.trainer
        self._score()
        position = (self.first_row or 0) + [x is stage for x in trainer.stages].index(True)
        row = stage_row(stage.name, trainer.results, self.digests)
        self._record(row, position, self._results_file(stage))
        trainer.checkpointer.save(f"model_{file_suffix(trainer.stages, stage)}")

    def _results_file(self, stage: Stage) -> Path:
        suffix = file_suffix(self.trainer.stages, stage)
        name = "results.json" if suffix == "final" else f"results_{suffix}.json"
        return Path(self.trainer.folder, name)

    def _record(self, row: dict[str, Any], position: int, path: Path) -> None:
        trainer = self.trainer
        trainer.history = [*trainer.history[:position], comm.all_gather(row)[0]]
        if comm.is_main_process():
            write_history(trainer.history, trainer.folder)
            write_results(trainer.results, path)

    def state_dict(self) -> dict[str, Any]:
        return {"first_row": self.first_row}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.first_row = state["first_row"]
