"""Trains any network with any methods, on Detectron2's trainer."""

import logging
from pathlib import Path

import torch
from detectron2.config import CfgNode
from detectron2.engine import DefaultTrainer, HookBase, SimpleTrainer, TrainerBase, hooks
from detectron2.engine.defaults import create_ddp_model
from detectron2.utils import comm

from ..data.loader import TrainLoader
from ..data.source import source_classes
from ..data.stages import build_stages, stage_at
from ..errors import UserError
from ..evaluation.evaluator import PanopticEvaluator
from ..modeling.network import build_network
from . import checkpoint
from .hooks import HMCHook, ProgressHook, StageHook
from .learner import Learner
from .scoring import Results, headline_scores, score, write_results
from .solver import build_optimizer

logger = logging.getLogger(__name__)


class Trainer(DefaultTrainer):
    """Use as Detectron2's: `resume_or_load()`, then `train()`."""

    def __init__(self, cfg: CfgNode) -> None:
        # Not DefaultTrainer's constructor: its scheduler and checkpoints know nothing of stages.
        TrainerBase.__init__(self)
        self.cfg = cfg = cfg.clone()
        if cfg.SEED < 0:
            cfg.merge_from_list(["SEED", int(comm.shared_random_seed())])
        self.folder = Path(cfg.OUTPUT_DIR)
        self.stages = build_stages(cfg)
        self.start_iter, self.max_iter = 0, cfg.SOLVER.MAX_ITER
        self.results: Results = {}
        loader = TrainLoader(cfg, self.stages)

        torch.manual_seed(cfg.SEED)
        self.learner = Learner(cfg, build_network(cfg, self.stages[0].reader.classes))
        optimizer = build_optimizer(cfg, self.learner)
        model = create_ddp_model(self.learner, broadcast_buffers=False)
        self._trainer = SimpleTrainer(model, loader, optimizer)
        self.folder.mkdir(parents=True, exist_ok=True)
        self.register_hooks(self.build_hooks())

    def build_hooks(self) -> list[HookBase | None]:
        main = comm.is_main_process()
        return [
            hooks.IterationTimer(),
            StageHook(self.cfg, self.learner, self.stages, self.optimizer),
            HMCHook(self.learner, self.stages),
            ProgressHook(self.stages) if main else None,
            hooks.CallbackHook(after_step=Trainer._save_and_score),
            hooks.PeriodicWriter(self.build_writers()) if main else None,
        ]

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> PanopticEvaluator:
        """For Detectron2's `Trainer.test(cfg, model)`."""
        return PanopticEvaluator(
            dataset_name, classes=source_classes(cfg), protocol=cfg.UDA.PROTOCOL
        )

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from `OUTPUT_DIR`'s last checkpoint if `resume`, else load `MODEL.WEIGHTS`."""
        if not resume:
            checkpoint.check_unused(self.folder)
        last = checkpoint.newest(self.folder)
        if last is None:
            if resume:
                logger.info("%s has no checkpoint to resume from: starting at step 0", self.folder)
            if self.cfg.MODEL.WEIGHTS:
                checkpoint.load_weights(self.cfg.MODEL.WEIGHTS, self.learner.network)
            return
        stored = checkpoint.read(last)
        checkpoint.check_resumable(last, stored, self.cfg)
        checkpoint.check_classes(last, stored, self.learner.network.classes)
        training = stored["training"]
        checkpoint.load_state(last, self.learner, training["learner"])
        self.optimizer.load_state_dict(training["optimizer"])
        self.start_iter = self.data_loader.start = training["steps_done"]
        logger.info("Resuming from %s after step %d", last, self.start_iter)

    def train(self) -> Results:
        """Run the remaining steps, and return the final model's results."""
        if self.start_iter < self.max_iter:
            TrainerBase.train(self, self.start_iter, self.max_iter)
        else:
            self._score(self.max_iter, "results.json")
        return self.results

    def run_step(self) -> None:
        try:
            super().run_step()
        except FloatingPointError as error:
            raise UserError(
                f"training diverged at step {self.iter}: the network's output or gradient is not "
                "finite. The likely cause is too high a SOLVER.BASE_LR. Checkpoints are unharmed"
            ) from error

    def _save_and_score(self) -> None:
        done, stage = self.iter + 1, stage_at(self.stages, self.iter)

        def due(period: int) -> bool:
            return period > 0 and done % period == 0

        if done == self.max_iter:
            self._save(checkpoint.FINAL, done)
            self._score(done, "results.json")
        elif done == stage.steps.stop and not stage.target:
            self._save("model_source.pth", done)
            self._score(done, "results_source.json")
        else:
            if due(self.cfg.SOLVER.CHECKPOINT_PERIOD):
                self._save(f"model_{self.iter:07d}.pth", done)
            if not due(self.cfg.TEST.EVAL_PERIOD):
                return
            self._score(done)
        self.storage.put_scalars(**headline_scores(self.results), smoothing_hint=False)

    def _save(self, file_name: str, done: int) -> None:
        if comm.is_main_process():
            name, network = self.learner.result()
            training = {
                "steps_done": done,
                "learner": self.learner.state_dict(),
                "optimizer": self.optimizer.state_dict(),
            }
            checkpoint.save(
                self.folder / file_name, self.cfg, network, f"{name} after step {done}", training
            )

    def _score(self, done: int, file_name: str | None = None) -> None:
        name, network = self.learner.result()
        self.results = score(self.cfg, network, f"{name} after step {done}")
        if file_name and comm.is_main_process():
            write_results(self.results, self.folder / file_name)
