"""Trains any network with any methods, on Detectron2's trainer."""

import json
import logging
from contextlib import closing
from functools import partial
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase, hooks
from detectron2.utils import comm

from ..checkpoint import file as checkpoint
from ..checkpoint import run_folder
from ..checkpoint.weights import load_weights
from ..continual.domains import SOURCE
from ..data.loading.loader import TrainLoader
from ..data.loading.stages import Stage, build_stages, stage_at
from ..data.source import source_classes
from ..evaluation.evaluator import PanopticEvaluator
from ..evaluation.forgetting import History, stage_row, write_history
from ..modeling import build_network
from ..report.page import FILE as REPORT
from ..report.page import write_report
from ..utils.errors import UserError
from ..utils.files import write_text
from .adaptation_model import AdaptationModel
from .hooks.collapse import Watch
from .hooks.examples import draw_examples
from .hooks.termination import ProgressHook, TerminationHook
from .resolve import check_resumable, settle
from .scoring import Results, headline_scores, score, write_results
from .train_loop import TrainLoop

logger = logging.getLogger(__name__)


class Trainer(DefaultTrainer):
    """Use as Detectron2's: `resume_or_load()`, then `train()`."""

    def __init__(self, cfg: CfgNode) -> None:
        # Not DefaultTrainer's constructor: its scheduler and checkpoints know nothing of stages.
        TrainerBase.__init__(self)
        self.folder = Path(cfg.OUTPUT_DIR)
        self._newest = run_folder.read_newest(self.folder)
        cfg, self._start_history = settle(cfg, self._newest[1] if self._newest else None)
        self.cfg = cfg
        self.stages = build_stages(cfg)
        self.start_iter, self.max_iter = 0, cfg.SOLVER.MAX_ITER
        self.results: Results = {}
        self.history: History = []
        self._watch = Watch()
        loader = TrainLoader(cfg, self.stages)

        torch.manual_seed(cfg.SEED)
        self.learner = AdaptationModel(cfg, build_network(cfg, self.stages[0].reader.classes))
        self._trainer = TrainLoop(cfg, self.learner, loader, partial(self._draw, at_start=True))
        self._claim = run_folder.claim(self.folder) if comm.is_main_process() else None
        comm.synchronize()  # the folder exists now
        self.register_hooks(self.build_hooks())

    def build_hooks(self) -> list[HookBase | None]:
        main = comm.is_main_process()
        return [
            hooks.IterationTimer(),
            ProgressHook(self.stages) if main else None,
            hooks.CallbackHook(before_train=Trainer._score_start, after_step=Trainer._after_step),
            hooks.PeriodicWriter(self.build_writers()) if main else None,
            TerminationHook(self._save_to_stop, self.learner.network.device),
        ]

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> PanopticEvaluator:
        """For Detectron2's `Trainer.test(cfg, model)`."""
        classes = source_classes(cfg)
        return PanopticEvaluator(dataset_name, classes=classes, protocol=cfg.UDA.PROTOCOL)

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from `OUTPUT_DIR`'s last checkpoint if `resume`, else load `MODEL.WEIGHTS`."""
        if not resume:
            run_folder.check_unused(self.folder)
        newest, self._newest = self._newest, None
        if newest:
            self._resume(*newest)
        else:
            if resume:
                logger.info("%s has no checkpoint to resume from: starting at step 0", self.folder)
            self._load()
        if len(set(comm.all_gather(self.start_iter))) > 1:
            raise UserError(f"the machines see different checkpoints: all must share {self.folder}")

    def _load(self) -> None:
        if not (weights := self.cfg.MODEL.WEIGHTS):
            return
        untrained = load_weights(weights, self.learner.network)
        if untrained and self.stages[0].target and "self_training" in self.learner.methods:
            raise UserError(
                f"{weights} leaves {', '.join(untrained)} untrained, so it cannot label a target: "
                "give the source some steps with UDA.SOURCE_ITERS"
            )
        if self.stages[0].target and not untrained:
            self.history = self._start_history

    def _resume(self, file: Path, stored: checkpoint.Checkpoint) -> None:
        check_resumable(file, stored, self.cfg, self.learner.network.classes)
        training, self.history = stored["training"], stored["history"]
        checkpoint.load_state(file, self.learner, training["learner"], stored["domains"])
        self._watch.highest = training.get("health", {})
        self.start_iter = self.data_loader.start = done = training["steps_done"]
        if done < self.max_iter and done != (stage := stage_at(self.stages, done)).steps.start:
            self._trainer.enter(stage).load_state_dict(training)
        logger.info("Resuming from %s after step %d", file, done)

    def train(self) -> Results:
        """Run the remaining steps, and return the final model's results."""
        if self._newest:
            run_folder.check_unused(self.folder)  # `resume_or_load` was not called
        main = comm.is_main_process()
        try:
            if main:
                write_text(self.folder / "config.yaml", self.cfg.dump())
                categories = {"categories": self.learner.network.classes.to_coco()}
                write_text(self.folder / "classes.json", json.dumps(categories))
            with closing(self._trainer.batches):
                if self.start_iter < self.max_iter:
                    TrainerBase.train(self, self.start_iter, self.max_iter)
                else:
                    self._score_stage(self.stages[-1], self.start_iter)
            if main:
                write_report([self.folder], self.folder / REPORT)
        finally:
            if self._claim:
                self._claim.close()
        return self.results

    def run_step(self) -> None:
        try:
            super().run_step()
        except FloatingPointError as error:
            raise UserError(
                f"training diverged at step {self.iter}: the network's output or gradient is not "
                "finite. The likely cause is too high a SOLVER.BASE_LR. Checkpoints are unharmed"
            ) from error

    def _score_start(self) -> None:
        """The model that adaptation starts from, or a stage that a stop may have left unscored."""
        done = self.start_iter
        if done == 0 and self.stages[0].target and self.cfg.MODEL.WEIGHTS:
            name = (self.learner.network.domains.names or [SOURCE])[-1]
            self._score(0, "results_source.json", name)
        for stage in self.stages:
            if done == stage.steps.stop:
                self._score_stage(stage, done)

    def _after_step(self) -> None:
        done, stage = self.iter + 1, stage_at(self.stages, self.iter)

        def due(period: int) -> bool:
            return period > 0 and done % period == 0

        self._check_health(stage, done)
        if done == stage.steps.stop:
            self._draw(stage)
            self._save(f"model_{self._short_name(stage)}.pth")
            if comm.is_main_process():
                (self.folder / run_folder.HEALTHY).unlink(missing_ok=True)
            self._score_stage(stage, done)
        else:
            if due(self.cfg.SOLVER.CHECKPOINT_PERIOD):
                self._draw(stage)
                self._save(f"model_{self.iter:07d}.pth")
            if not due(self.cfg.TEST.EVAL_PERIOD):
                return
            self._score(done)
        self.storage.put_scalars(**headline_scores(self.results), smoothing_hint=False)

    def _check_health(self, stage: Stage, done: int) -> None:
        verdict = self._watch.after_step(self.learner.result()[1], stage, done)
        if verdict is None or not self.cfg.UDA.STOP_ON_COLLAPSE:
            return
        if verdict.state == "healthy" and done < stage.steps.stop:
            self._save(run_folder.HEALTHY)
        if verdict.state == "collapsed":
            if comm.is_main_process():
                write_text(self.folder / run_folder.LAST, run_folder.HEALTHY)
                write_report([self.folder], self.folder / REPORT)
            comm.synchronize()
            raise UserError(
                f"adapting to {stage.target} collapsed by step {done}: {verdict.reason}. The run's "
                f"model is now the last healthy one, {self.folder / run_folder.HEALTHY}. To go on "
                "regardless, pass --resume and UDA.STOP_ON_COLLAPSE False"
            )

    def _number(self, stage: Stage) -> int:
        """Targets count from 1."""
        return sum(1 for s in self.stages if s.target and s.steps.start <= stage.steps.start)

    def _short_name(self, stage: Stage) -> str:
        if stage is self.stages[-1]:
            return "final"
        return f"target{self._number(stage)}" if stage.target else "source"

    def _draw(self, stage: Stage, at_start: bool = False) -> None:
        if stage.target and comm.is_main_process():
            draw_examples(self.learner, stage, self.folder, self._number(stage), at_start)

    def _save_to_stop(self) -> None:
        self._trainer.batches.close()
        if self.iter + 1 != stage_at(self.stages, self.iter).steps.stop:
            self._save(f"model_{self.iter:07d}.pth")
        comm.synchronize()
        logger.info("Stopped on request after step %d; continue with --resume", self.iter + 1)

    def _save(self, file_name: str) -> None:
        if not comm.is_main_process():
            return
        done, (name, network) = self.iter + 1, self.learner.result()
        content = checkpoint.of_network(self.cfg, network, f"{name} after step {done}")
        training = {"steps_done": done, "learner": self.learner.state_dict()}
        training["health"] = self._watch.highest if self.cfg.UDA.STOP_ON_COLLAPSE else {}
        assert self._trainer.solver is not None
        content |= {
            "history": self.history,
            "training": training | self._trainer.solver.state_dict(),
        }
        run_folder.add(self.folder, file_name, content, self.cfg.UDA.KEEP_CHECKPOINTS)

    def _score_stage(self, stage: Stage, done: int) -> None:
        name = self._short_name(stage)
        self._score(done, "results.json" if name == "final" else f"results_{name}.json", stage.name)

    def _score(self, done: int, file_name: str | None = None, stage_name: str = "") -> None:
        name, network = self.learner.result()
        self.results = score(self.cfg, network, f"{name} after step {done}")
        if file_name and comm.is_main_process():
            write_results(self.results, self.folder / file_name)
            self.history = [*self.history, stage_row(stage_name, self.results)]
            write_history(self.history, self.folder)
