"""Training batches. Each depends on the seed and its step alone, so a run can resume anywhere."""

import logging
import math
from collections.abc import Collection, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, dropwhile, islice
from typing import Any

from detectron2.config import CfgNode
from detectron2.utils import comm
from torch.utils.data import Dataset

from ...utils.errors import UserError, log_once
from .mapper import sample_from_dict
from .samples import SOURCE, Batch
from .stages import Stage, stage_at
from .workers import load_in_workers


class TrainLoader(Dataset[Batch]):
    """Yields one `Batch` per step. `SOLVER.IMS_PER_BATCH` is shared among streams by weight."""

    def __init__(self, cfg: CfgNode, stages: Sequence[Stage], skip: Collection[str] = ()) -> None:
        """The streams in `skip` keep their part of the batch, but are not read."""
        self.stages, self.skip = stages, skip
        self.seed, self.workers = max(cfg.SEED, 0), cfg.DATALOADER.NUM_WORKERS
        self.rank, self.world_size = comm.get_rank(), comm.get_world_size()
        self.batch_size = cfg.SOLVER.IMS_PER_BATCH
        for stage in reversed(stages):
            if not (parts := _shares(stage)):
                raise UserError(f"the stage {stage.name} has no stream to draw a batch from")
            if self.batch_size % parts:
                raise UserError(
                    f"SOLVER.IMS_PER_BATCH ({self.batch_size}) must be a multiple of {parts}, "
                    "to be shared among the domains"
                )
            if (size := self._unit(stage) * parts) > self.batch_size:
                log_once(
                    f"SOLVER.IMS_PER_BATCH is raised from {self.batch_size} to {size} in the stage "
                    f"{stage.name}, so that {self.world_size} devices get equal parts",
                    logging.WARNING,
                )

    def _unit(self, stage: Stage) -> int:
        """Return the images of a stream of weight 1, over all ranks."""
        return math.ceil(self.batch_size / _shares(stage) / self.world_size) * self.world_size

    def __iter__(self) -> Iterator[Batch]:
        return self.from_step(0)

    def from_step(self, start: int) -> Generator[Batch]:
        return load_in_workers(self, range(start, self.stages[-1].steps.stop), self.workers)

    def counts(self, stage: Stage) -> dict[str, int]:
        """Return how many images each stream has in a batch, over all ranks."""
        unit = self._unit(stage)
        return {name: unit * x.weight for name, x in stage.streams.items() if x.weight}

    def __getitem__(self, step: int) -> Batch:
        stage, samples = stage_at(self.stages, step), {}
        for name, count in self.counts(stage).items():
            first, total = (step - stage.steps.start) * count, len(stage.steps) * count
            slots = () if name in self.skip else range(self.rank, count, self.world_size)
            seed, stream = (self.seed, stage.steps.start), stage.streams[name]
            samples[name] = [stream.draw(seed, first + slot, total) for slot in slots]
        return Batch(samples, stage.target, step)


def _shares(stage: Stage) -> int:
    return sum(stream.weight for stream in stage.streams.values() if not stream.extra)


def batches_from(
    loader: Iterable[Any], cfg: CfgNode, stages: Sequence[Stage], start: int
) -> Generator[Batch]:
    """Yield the batches from step `start` on, from whatever `Trainer.build_train_loader` returned.

    A loader of Detectron2's kind, which yields lists of dicts, supplies the source stream. Such a
    loader cannot go back to a step, so a resumed run sees other source images.
    """
    if isinstance(loader, TrainLoader):
        yield from loader.from_step(start)
        return
    items = iter(loader)
    first: Any = next(items, [])
    items = chain([first], items)
    if isinstance(first, Batch):
        yield from dropwhile(lambda batch: batch.step < start, items)
        return
    sources = (sample_from_dict(x, cfg.INPUT.FORMAT) for x in chain.from_iterable(items))
    others = TrainLoader(cfg, stages, skip=[SOURCE])
    with closing(others.from_step(start)) as batches:
        for batch in batches:
            count = others.counts(stage_at(stages, batch.step)).get(SOURCE, 0) // others.world_size
            if len(samples := list(islice(sources, count))) < count:
                return
            yield batch.with_samples(SOURCE, samples) if count else batch
