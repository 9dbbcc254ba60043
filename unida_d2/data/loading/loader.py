"""Training batches. Each depends on the seed and its step alone, so a run can resume anywhere."""

import signal
from collections.abc import Generator, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import DataLoader, Dataset

from ...utils.errors import UserError
from .colour import recolour
from .samples import Batch, SourceSample, TargetSample
from .sampling import RareClasses, in_epochs
from .stages import Stage, reads_targets, stage_at

_SOURCE, _TARGET = 0, 1
_GRACE_SECONDS = 300
Sample = TypeVar("Sample", SourceSample, TargetSample)


class TrainLoader(Dataset[Batch | UserError]):
    """Iterates from step `start`. While a method adapts, half of each batch is from the target."""

    def __init__(self, cfg: CfgNode, stages: Sequence[Stage], with_source: bool = True) -> None:
        self.stages, self.start, self.with_source = stages, 0, with_source
        self.seed, self.workers = cfg.SEED, cfg.DATALOADER.NUM_WORKERS
        self.rare, self.rare_share = RareClasses(stages[0].source_records), cfg.UDA.RARE_CLASS_SHARE
        self.adapts, self.colour = reads_targets(cfg), cfg.UDA.COLOUR
        self.rank, self.ranks = comm.get_rank(), comm.get_world_size()
        self.batch_size = cfg.SOLVER.IMS_PER_BATCH
        parts = self.ranks * (2 if self.adapts and cfg.UDA.TARGETS else 1)
        if self.batch_size % parts:
            raise UserError(
                f"SOLVER.IMS_PER_BATCH ({self.batch_size}) must be a multiple of {parts}, "
                "to be shared among the domains and devices"
            )

    def __iter__(self) -> Generator[Batch]:
        batches = DataLoader(
            self,
            batch_size=None,
            sampler=range(self.start, self.stages[-1].steps.stop),
            num_workers=self.workers,
            collate_fn=_unchanged,
            worker_init_fn=_outlast_the_save,
            generator=torch.Generator(),  # or starting would draw from the global generator
        )
        for batch in batches:
            if isinstance(batch, UserError):
                raise batch
            yield batch

    def __getitem__(self, step: int) -> Batch | UserError:
        stage = stage_at(self.stages, step)
        targets = self.batch_size // 2 if stage.target and self.adapts else 0
        sources = self._slots(_SOURCE, stage, step, self.batch_size - targets)
        try:
            return Batch(
                [self._source(stage, *slot) for slot in sources if self.with_source],
                [self._target(stage, *slot) for slot in self._slots(_TARGET, stage, step, targets)],
                stage.target,
            )
        except UserError as error:
            return error  # raised in a worker, it would come back wrapped in a traceback

    def _slots(
        self, domain: int, stage: Stage, step: int, count: int
    ) -> Iterator[tuple[int, np.random.Generator]]:
        """This rank's part of the step's `count` images: an index, and a generator for each."""
        stream = (self.seed, stage.steps.start, domain)
        length = len(stage.target_files if domain == _TARGET else stage.source_records)
        for slot in range(self.rank, count, self.ranks):
            position = (step - stage.steps.start) * count + slot
            yield in_epochs(stream, position, length), np.random.default_rng([*stream, 1, position])

    def _source(self, stage: Stage, index: int, rng: np.random.Generator) -> SourceSample:
        wanted = None
        if self.rare.classes and rng.random() < self.rare_share:
            index, wanted = self.rare.draw(rng)
        sample = stage.reader.source(stage.source_records[index], rng, wanted)
        return self._recoloured(sample, self.colour.SOURCE_SHARE, rng)

    def _target(self, stage: Stage, index: int, rng: np.random.Generator) -> TargetSample:
        sample = stage.reader.target(stage.target_files[index], rng)
        return self._recoloured(sample, self.colour.TARGET_SHARE, rng)

    def _recoloured(self, sample: Sample, share: float, rng: np.random.Generator) -> Sample:
        if rng.random() < share:
            sample.image = recolour(sample.image, self.colour.STRENGTH, rng)
        return sample


def _unchanged(batch: Any) -> Any:
    return batch


def _outlast_the_save(worker: int) -> None:
    """A scheduler's SIGTERM reaches the workers too, and their death would abort the trainer."""
    if hasattr(signal, "alarm"):
        signal.signal(signal.SIGTERM, lambda *_: signal.alarm(_GRACE_SECONDS))
