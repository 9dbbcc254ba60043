"""Loads batches in worker processes that outlive a request to stop, but not the training."""

import atexit
import multiprocessing
import signal
from collections.abc import Generator, Sequence
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from ...utils.errors import UserError


def load_in_workers[T](dataset: Dataset[T], indices: Sequence[int], workers: int) -> Generator[T]:
    """Yield `dataset[i]` for each index. Closing the generator ends the workers."""
    loader = DataLoader(
        _ReturnsErrors(dataset),
        batch_size=None,
        sampler=indices,
        num_workers=workers,
        collate_fn=_unchanged,
        worker_init_fn=_ignore_stop_signals,
        generator=torch.Generator(),  # or starting would draw from the global generator
    )
    others = multiprocessing.active_children()
    iterators = [iter(loader)]
    processes = [p for p in multiprocessing.active_children() if p not in others]

    def stop() -> None:
        iterators.clear()  # torch now asks the workers to exit, and waits for them
        for process in processes:  # its fallback is SIGTERM, which they ignore
            process.kill()

    atexit.register(stop)
    try:
        for _ in indices:
            item = next(iterators[0])
            if isinstance(item, UserError):
                raise item
            yield item
    finally:
        atexit.unregister(stop)
        stop()


class _ReturnsErrors(Dataset[Any]):
    """A `UserError` that a worker raised would come back wrapped in a traceback."""

    def __init__(self, dataset: Dataset[Any]) -> None:
        self.dataset = dataset

    def __getitem__(self, index: int) -> Any:
        try:
            return self.dataset[index]
        except UserError as error:
            return error


def _unchanged(batch: Any) -> Any:
    return batch


def _ignore_stop_signals(worker: int) -> None:
    """Ctrl-C and a scheduler's SIGTERM reach the workers too. The trainer must save first."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
