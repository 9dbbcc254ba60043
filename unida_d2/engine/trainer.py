"""Trains any network with any methods, as a Detectron2 `DefaultTrainer`."""

import json
import logging
import math
import random
import warnings
import weakref
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.data import build_detection_test_loader
from detectron2.engine import DefaultTrainer, HookBase, TrainerBase
from detectron2.engine import hooks as stock_hooks
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm
from detectron2.utils.logger import setup_logger
from torch import nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from ..checkpoint import run_folder
from ..checkpoint.checkpointer import Checkpointer
from ..checkpoint.claim import check_unused, claim, is_generated
from ..checkpoint.contents import load_state, network_contents
from ..checkpoint.migrate import Checkpoint, config_before_migration
from ..checkpoint.weights import read_weights
from ..config.stock_keys import STAGE_POLY
from ..config.values import editable_copy
from ..continual.domains import SOURCE
from ..data.catalog import dataset_path
from ..data.loading.loader import TrainLoader, batches_from
from ..data.loading.mapper import PanopticMapper
from ..data.loading.stages import Stage, build_stages, stage_at
from ..evaluation.evaluator import PanopticEvaluator
from ..evaluation.forgetting import History
from ..evaluation.results import Results
from ..modeling import Network, as_network, build_network
from ..report.page import FILE as REPORT
from ..report.page import write_report
from ..structures import Classes
from ..utils.errors import UserError, as_user_error
from ..utils.files import write_text
from . import hooks, solver
from .adaptation_model import AdaptationModel, check_streams, method_classes
from .preflight import check_data, check_keys, check_teacher
from .resolve import check_resumable, fit_to_weights, output_dir, resolve_config
from .scoring import verify
from .source_statistics import inherited_statistics, measure_source
from .testing import test_on_dataset, test_records
from .train_loop import TrainLoop

logger = logging.getLogger(__name__)


class Trainer(DefaultTrainer):
    """Use it as Detectron2's: override any `build_*` method, then `resume_or_load()`, `train()`.

    Besides the stock attributes it has `stages`, the present `stage`, and `adaptation`, which
    holds the network and the methods.
    """

    def __init__(self, cfg: CfgNode) -> None:
        TrainerBase.__init__(self)  # DefaultTrainer's constructor fixes the loop and checkpointer
        if not logger.hasHandlers():
            setup_logger(name="unida_d2", distributed_rank=comm.get_rank())
        self.folder = Path(output_dir(cfg))
        self._newest = run_folder.read_newest(self.folder)
        resumed = self._newest[1] if self._newest else None
        weights = read_weights(cfg.MODEL.WEIGHTS) if cfg.MODEL.WEIGHTS and not resumed else None
        self._weights = weights
        # Earlier releases ignored some keys, and their runs go on doing so.
        self._config_before_migration = config_before_migration(resumed or {})
        if not self._config_before_migration:
            cfg = self.auto_scale_workers(cfg, comm.get_world_size())
        self._resolved = resolve_config(cfg, weights, resumed)
        self.cfg = cfg = self._resolved.cfg
        self.start_iter, self.max_iter = 0, cfg.SOLVER.MAX_ITER
        self.results: Results = {}
        self.history: History = []
        self.start_stage_name = (weights or {}).get("stage", SOURCE)  # of `MODEL.WEIGHTS`

        data_loader = self.build_train_loader(cfg)
        ours = isinstance(data_loader, TrainLoader)
        stages = data_loader.stages if ours else self.build_stages(cfg)
        domains = self._resolved.data.domains
        self._source_digest = self._resolved.data.digests["DATASETS.TRAIN"]
        self.source_statistics = inherited_statistics(cfg, resumed or weights, self._source_digest)
        self.stages = [
            replace(
                x, target=domains.get(x.name, x.target), source_statistics=self.source_statistics
            )
            for x in stages
        ]
        check_streams(cfg, self.stages)
        check_data(cfg, [self.build_evaluator(cfg, name) for name in cfg.DATASETS.TEST])

        _seed(cfg.SEED)
        network = as_network(self.build_model(self._config_to_build_from()), cfg)
        check_keys(cfg, network)
        self.adaptation = AdaptationModel(cfg, network)
        self._trainer = TrainLoop(self.adaptation, data_loader, cfg.UDA.IMS_PER_PASS)
        self._trainer.batches = batches_from(data_loader, cfg, self.stages, 0)
        self._trainer.set_stage(self.stages[0])
        self._build_optimizers()
        self.checkpointer = Checkpointer(
            network,
            cfg.OUTPUT_DIR,
            contents=self._checkpoint_contents,
            keep=cfg.UDA.KEEP_CHECKPOINTS,
            trainer=weakref.proxy(self),
        )
        self._claim = claim(self.folder) if comm.is_main_process() else None
        comm.synchronize()  # the folder exists now
        if not self.finished:
            self.register_hooks(self.build_hooks())

    def _config_to_build_from(self) -> CfgNode:
        """With `MODEL.WEIGHTS` set, a backbone does not download its pretrained weights."""
        cfg = editable_copy(self.cfg)
        cfg.MODEL.WEIGHTS = str(self._newest[0]) if self._newest else cfg.MODEL.WEIGHTS
        return cfg

    @property
    def stage(self) -> Stage:
        return self._trainer.stage

    @property
    def finished(self) -> bool:
        """Whether `OUTPUT_DIR` holds this run complete, in which case it is left as it is."""
        done = self._trainer.steps_done
        if self._newest and "trainer" in self._newest[1]:
            done = run_folder.steps_done(self._newest[1])
        return done >= self.max_iter and (self.folder / "results.json").is_file()

    def inference_network(self) -> tuple[str, Network]:
        """Return a description of the run's model so far, and that model."""
        name, network = self.adaptation.inference_network()
        return f"{name} after step {self._trainer.steps_done}", network

    # What a subclass may override

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        """Return a `Network`, or a model that has a wrapper, such as Detectron2's PanopticFPN."""
        return build_network(fit_to_weights(cfg))

    @classmethod
    def build_optimizer(cls, cfg: CfgNode, model: nn.Module) -> Optimizer:
        """Called for each stage, with that stage's `MAX_ITER`, `BASE_LR` and `UDA.TARGETS`."""
        return solver.build_optimizer(cfg, as_network(model, cfg))

    @classmethod
    def build_lr_scheduler(cls, cfg: CfgNode, optimizer: Optimizer) -> LRScheduler:
        """Called like `build_optimizer`, and once more if the methods have parameters."""
        return solver.build_lr_scheduler(cfg, optimizer)

    @classmethod
    def build_stages(cls, cfg: CfgNode) -> list[Stage]:
        kinds = method_classes(cfg).values()
        return build_stages(cfg, {name for kind in kinds for name in kind.required_streams(cfg)})

    @classmethod
    def build_train_loader(cls, cfg: CfgNode) -> Any:
        """Return batches, or lists of `PanopticMapper`'s dicts, which become the source stream."""
        return TrainLoader(cfg, cls.build_stages(cfg))

    @classmethod
    def build_test_loader(cls, cfg: CfgNode, dataset_name: str) -> Iterable[Any]:
        records, mapper = test_records(dataset_name), PanopticMapper(cfg, is_train=False)
        return build_detection_test_loader(records, mapper=mapper)

    @classmethod
    def build_evaluator(cls, cfg: CfgNode, dataset_name: str) -> DatasetEvaluator:
        classes = Classes.from_coco(cfg.UDA.CLASSES) or None  # the outputs name theirs too
        return PanopticEvaluator(dataset_name, classes=classes, protocol=cfg.UDA.PROTOCOL)

    def build_hooks(self) -> list[HookBase | None]:
        cfg, main = self.cfg, comm.is_main_process()
        return [
            stock_hooks.IterationTimer(),
            hooks.StageLRScheduler(),
            hooks.ProgressHook() if main else None,
            hooks.EmptyLabelsHook() if main else None,
            hooks.CollapseHook(cfg.UDA.STOP_ON_COLLAPSE),
            hooks.ExamplesHook(cfg.SOLVER.CHECKPOINT_PERIOD) if main else None,
            hooks.EstimateHook(cfg),
            hooks.CheckpointHook(self.checkpointer, cfg.SOLVER.CHECKPOINT_PERIOD),
            hooks.StageEvalHook(cfg.TEST.EVAL_PERIOD),
            hooks.TerminationHook(),
            stock_hooks.PeriodicWriter(self.build_writers()) if main else None,
        ]

    @classmethod
    def test(
        cls,
        cfg: CfgNode,
        model: nn.Module,
        evaluators: DatasetEvaluator | Sequence[DatasetEvaluator] | None = None,
    ) -> dict[str, Any]:
        """Return the results per test set, or those of the only one, as Detectron2's does."""
        cfg = fit_to_weights(cfg)
        names, network = cfg.DATASETS.TEST, as_network(model, cfg)
        if evaluators is None:
            evaluators = [cls.build_evaluator(cfg, name) for name in names]
        elif isinstance(evaluators, DatasetEvaluator):
            evaluators = [evaluators]
        results = {
            name: test_on_dataset(cfg, network, name, cls.build_test_loader(cfg, name), evaluator)
            for name, evaluator in zip(names, evaluators, strict=True)
        }
        return results[names[0]] if len(results) == 1 else results

    @staticmethod
    def auto_scale_workers(cfg: CfgNode, num_workers: int) -> CfgNode:
        """As Detectron2's, and `UDA.SOURCE_ITERS` shrinks with `SOLVER.MAX_ITER`."""
        with as_user_error("SOLVER.REFERENCE_WORLD_SIZE", AssertionError):
            scaled = DefaultTrainer.auto_scale_workers(cfg, num_workers)
        if scaled is cfg:
            return cfg
        scaled, scale = editable_copy(scaled), cfg.SOLVER.REFERENCE_WORLD_SIZE / num_workers
        if cfg.UDA.SOURCE_ITERS > 0:
            scaled.UDA.SOURCE_ITERS = round(cfg.UDA.SOURCE_ITERS * scale)
        if cfg.SOLVER.LR_SCHEDULER_NAME == STAGE_POLY:  # it does not read these
            scaled.SOLVER.STEPS = cfg.SOLVER.STEPS
            scaled.SOLVER.WARMUP_ITERS = cfg.SOLVER.WARMUP_ITERS
        return scaled

    # Training

    def resume_or_load(self, resume: bool = True) -> None:
        """Continue from `OUTPUT_DIR`'s last checkpoint if `resume`, else load `MODEL.WEIGHTS`."""
        if self._newest and not resume:
            check_unused(self.folder)
        if self._newest:
            file, stored = self._newest
            check_resumable(str(file), stored, self._resolved)
            self.checkpointer.load_contents(file, stored)
            self.start_iter = self._trainer.steps_done
            logger.info("Resuming from %s after step %d", file, self.start_iter)
        else:
            if resume:
                logger.info("%s has no checkpoint to resume from: starting at step 0", self.folder)
            if self._weights:
                rest = self.checkpointer.load_contents(self.cfg.MODEL.WEIGHTS, self._weights, [])
                continues = self.stages[0].target or self.model.domains.targets
                if continues and not self.checkpointer.untrained:
                    self.history = rest.get("history", [])
            check_teacher(self.cfg, self.stages, self.checkpointer.untrained)
        self._newest = self._weights = None
        if len(set(comm.all_gather(self.start_iter))) > 1:
            raise UserError(f"the machines see different checkpoints: all must share {self.folder}")

    def train(self) -> Results:
        """Run the remaining steps, and return the final model's results per test set."""
        try:
            if self._newest or (self.checkpointer.untrained is None and not self.start_iter):
                self.resume_or_load(resume=False)  # the caller left it out
            if self.finished:
                logger.info("%s is finished, and is left as it is", self.folder)
                return dict(json.loads((self.folder / "results.json").read_bytes()))
            self._train()
        finally:
            if self._claim:
                self._claim.close()
        verify(self.cfg, self.results)
        return self.results

    def _train(self) -> None:
        main, config = comm.is_main_process(), self.folder / run_folder.CONFIG
        if main:
            if not config.exists() or is_generated(config):
                write_text(config, self.cfg.dump())
            categories = {"categories": self.model.classes.to_coco()}
            write_text(self.folder / "classes.json", json.dumps(categories))
        if self.cfg.CUDNN_BENCHMARK:
            torch.backends.cudnn.benchmark = True
        batches = batches_from(self.data_loader, self.cfg, self.stages, self.start_iter)
        try:
            with closing(batches) as self._trainer.batches:
                TrainerBase.train(self, self.start_iter, self.max_iter)
        except BaseException:
            with suppress(
                UserError, OSError
            ):  # the report of a stopped run says that it is partial
                self._write_report()
            raise
        self._write_report()

    def _write_report(self) -> None:
        if comm.is_main_process():
            write_report([self.folder], self.folder / REPORT)

    def before_step(self) -> None:
        """Seed the step, and start a stage if one is due, before any hook runs."""
        stage = stage_at(self.stages, self.iter)
        if self.iter == stage.steps[-1] and not self.source_statistics:
            measured = measure_source(self.cfg, self.model, stage, self._source_digest)
            self.source_statistics = measured
        seeds = np.random.SeedSequence([self.cfg.SEED, self.iter, comm.get_rank()])
        _seed(int(seeds.generate_state(1)[0]))
        if self.iter == stage.steps.start:
            self.adaptation.start_stage(stage)
            built_already = stage is self.stage and not stage.target
            self._trainer.set_stage(stage)
            if not built_already:
                self._build_optimizers()
        super().before_step()

    def run_step(self) -> None:
        try:
            super().run_step()
        except FloatingPointError as error:
            raise UserError(
                f"training diverged at step {self.iter}: the network's output or gradient is not "
                "finite. The likely cause is too high a SOLVER.BASE_LR. Checkpoints are unharmed"
            ) from error

    def _build_optimizers(self) -> None:
        """Build the optimisers and schedulers of the present stage."""
        loop, cfg = self._trainer, solver.stage_config(self.cfg, self.stage)
        loop.optimizer = self.build_optimizer(cfg, self.model)
        methods = self.adaptation.methods_in(self.stage)
        groups = [group for method in methods for group in method.parameter_groups()]
        loop.method_optimizer = torch.optim.AdamW(groups, cfg.SOLVER.BASE_LR) if groups else None
        self.schedulers = [self.build_lr_scheduler(cfg, x) for x in loop.optimizers.values()]
        clips = (
            isinstance(loop.optimizer, torch.optim.AdamW) and not cfg.SOLVER.CLIP_GRADIENTS.ENABLED
        )
        loop.clip_norm = cfg.UDA.SOLVER.CLIP_NORM if clips else math.inf

    @property
    def scheduler(self) -> LRScheduler:
        """The scheduler of `optimizer`."""
        return self.schedulers[0]

    @scheduler.setter
    def scheduler(self, scheduler: LRScheduler) -> None:
        self.schedulers[0] = scheduler

    # Checkpoints

    def _checkpoint_contents(self) -> Checkpoint:
        name, network = self.inference_network()
        return network_contents(self.cfg, network, name) | {
            "iteration": self._trainer.steps_done - 1,
            "stage": self.stage.name,
            "fingerprints": self._resolved.data.fingerprints,
            "history": self.history,
            "source_statistics": self.source_statistics,
        }

    def state_dict(self) -> dict[str, Any]:
        return {
            **TrainerBase.state_dict(self),
            **{name: each.state_dict() for name, each in self._trainer.optimizers.items()},
            "iteration": self._trainer.steps_done - 1,
            "model": self.adaptation.state_dict(),
            "domains": list(self.model.domains.names),
            "history": self.history,
            "data": self._resolved.data.digests,
            "paths": {x: dataset_path(x) for x in (*self.cfg.UDA.TARGETS, *self.cfg.DATASETS.TEST)},
            "config_before_migration": self._config_before_migration,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        TrainerBase.load_state_dict(
            self, state if self._hooks else {"iteration": state["iteration"]}
        )
        load_state("the checkpoint", self.adaptation, state["model"], state["domains"])
        self.history = state["history"]
        self._trainer.steps_done = done = state["iteration"] + 1
        self._trainer.set_stage(stage_at(self.stages, max(0, min(done, self.max_iter) - 1)))
        if done not in self.stage.steps:
            return
        self._build_optimizers()
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # no optimiser step
            for scheduler in self.schedulers * (done - self.stage.steps.start):
                scheduler.step()
        with as_user_error(
            "the checkpoint's optimiser does not fit the config's", ValueError, KeyError
        ):
            for name, optimizer in self._trainer.optimizers.items():
                solver.load_optimizer_state(optimizer, state[name])


def _seed(seed: int) -> None:
    """Not Detectron2's `seed_all_rng`, which also changes the environment of child processes."""
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)
