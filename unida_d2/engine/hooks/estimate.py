"""Estimates PQ on each target before and after its stage, and undoes a stage that did harm."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.engine import HookBase
from detectron2.evaluation import inference_context
from detectron2.utils import comm

from ...checkpoint import file as checkpoint_file
from ...checkpoint import run_folder
from ...checkpoint.contents import load_state
from ...data.loading.samples import TARGET
from ...data.loading.stages import Stage, target_number
from ...estimation.calibration import Calibration, from_dicts, store_beside, stored_calibrations
from ...estimation.estimator import MAX_PICTURES, Estimator
from ...evaluation.estimate import Estimate
from ...report import estimates
from ...report.estimates import StageEstimate
from ...utils.errors import UserError

logger = logging.getLogger(__name__)

_LEAST_PICTURES, _STEPS_PER_PICTURE = 12, 8
_NO_START = Estimate(None, note="no estimate was made when the stage began")


class EstimateHook(HookBase):
    """It must come before the hooks that save and score. The main process does the estimating."""

    def __init__(self, cfg: CfgNode) -> None:
        keys = cfg.UDA.ESTIMATE
        self.enabled, self.min_steps = keys.ENABLED, keys.MIN_STEPS
        self.restores = keys.RESTORE_IF_WORSE and bool(cfg.UDA.METHODS)
        self.calibrations: list[Calibration] = []  # of the model at the last edge of a stage
        self.before: dict[int, Estimate] = {}  # by the target's number, as is the next
        self.finished: dict[int, StageEstimate] = {}

    def before_train(self) -> None:
        """Take over the calibration of `MODEL.WEIGHTS`, which a run without its source needs."""
        cfg, stages = self.trainer.cfg, self.trainer.stages
        needed = not cfg.DATASETS.TRAIN or self._covers(stages[0])
        starts_from_model = cfg.MODEL.WEIGHTS and stages[0].target and not self.trainer.start_iter
        if needed and starts_from_model and comm.is_main_process():
            with suppress(UserError):  # the weights are not one of our checkpoints
                if not (file := run_folder.find(cfg.MODEL.WEIGHTS)).endswith(".pkl"):
                    self.calibrations = stored_calibrations(file, checkpoint_file.read(file))

    def before_step(self) -> None:
        trainer, stage = self.trainer, self.trainer.stage
        if trainer.iter != stage.steps.start or not self._estimates(stage):
            return
        if comm.is_main_process():
            self.before[self._number] = self._estimate()
            if self.restores:
                checkpoint_file.save(self._start_file, trainer.checkpointer.contents())
        comm.synchronize()

    def after_step(self) -> None:
        stage, main = self.trainer.stage, comm.is_main_process()
        if self.trainer.iter + 1 != stage.steps.stop or not self._covers(stage):
            return
        if not self._estimates(stage):
            if main:
                self._calibrate()
            comm.synchronize()
        elif comm.all_gather(main and self._judge())[0]:
            start = checkpoint_file.read(self._start_file)
            for network in {self.trainer.model, self.trainer.inference_network()[1]}:
                load_state(self._start_file, network, start["model"], start["domains"])

    def after_train(self) -> None:
        """A stopped run keeps the copies, since it may resume from within a stage."""
        trainer = self.trainer
        if comm.is_main_process() and trainer.iter >= trainer.max_iter:
            for number in self.before:
                (trainer.folder / run_folder.BEFORE_TARGET.format(number)).unlink(missing_ok=True)

    def _covers(self, stage: Stage) -> bool:
        return bool(self.enabled and len(stage.steps) >= self.min_steps)

    def _estimates(self, stage: Stage) -> bool:
        return bool(stage.target) and TARGET in stage.streams and self._covers(stage)

    @property
    def _number(self) -> int:
        return target_number(self.trainer.stages, self.trainer.stage)

    @property
    def _start_file(self) -> Path:
        return Path(self.trainer.folder, run_folder.BEFORE_TARGET.format(self._number))

    @contextmanager
    def _estimator(self) -> Iterator[Estimator]:
        """Loading the frozen transformer draws random numbers, which training must not notice."""
        network = self.trainer.inference_network()[1]
        with torch.random.fork_rng(devices=[]), inference_context(network):
            estimator = Estimator(self.trainer.cfg, network, self.calibrations)
            yield estimator
        own = [x for x in estimator.calibrations if x.weights == estimator.digest]
        self.calibrations = own or self.calibrations

    def _calibrate(self) -> None:
        try:
            with self._estimator() as estimator:
                estimator.calibration(None)
        except Exception as problem:  # no failure here may cost the stage's training
            logger.warning("The model has no calibration for `unida-d2 estimate`: %s", problem)

    def _estimate(self) -> Estimate:
        stage = self.trainer.stage
        files = [record["file_name"] for record in stage.streams[TARGET].records]
        count = min(MAX_PICTURES, max(_LEAST_PICTURES, len(stage.steps) // _STEPS_PER_PICTURE))
        try:
            with self._estimator() as estimator:
                return estimator.estimate(files, count)
        except Exception as problem:  # no failure here may cost the stage's training
            logger.debug("PQ could not be estimated", exc_info=True)
            return Estimate(None, note=str(problem))

    def _judge(self) -> bool:
        """Record and log the stage's result. Return whether to go back to its first model."""
        trainer, number, earlier = self.trainer, self._number, self.calibrations
        before = self.before.get(number, _NO_START)
        result = StageEstimate(trainer.stage.name, before, self._estimate())
        if result.harmed and self.restores and self._start_file.is_file():
            adapted = trainer.folder / run_folder.ADAPTED.format(number)
            checkpoint_file.save(adapted, trainer.checkpointer.contents())
            for calibration in self.calibrations:
                store_beside(adapted, calibration)
            result, self.calibrations = replace(result, adapted_file=adapted.name), earlier
        self.finished[number] = result
        estimates.write(trainer.folder, list(self.finished.values()))
        level = logging.WARNING if result.harmed else logging.INFO
        logger.log(level, "%s\n%s", result.headline, result.explanation)
        return result.adapted_file is not None

    def state_dict(self) -> dict[str, Any]:
        state = {
            "calibrations": [x.to_dict() for x in self.calibrations],
            "before": {number: x.to_dict() for number, x in self.before.items()},
            "finished": {number: x.to_dict() for number, x in self.finished.items()},
        }
        return state if any(state.values()) else {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.calibrations = from_dicts(state["calibrations"])
        self.before = {n: Estimate.from_dict(x) for n, x in state["before"].items()}
        self.finished = {n: StageEstimate.from_dict(x) for n, x in state["finished"].items()}
