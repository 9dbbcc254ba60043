"""Times a piece of work, and notes the memory that it needed."""

import logging
import multiprocessing
import resource
import statistics
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import torch
from threadpoolctl import threadpool_limits

from unida_d2.utils.allocator import reuse_freed_memory

Work = Callable[[], object]


@dataclass(frozen=True)
class Options:
    image: Path | None
    truth: Path | None  # its Cityscapes instance ids
    weights: Path | None  # a trained resnet18_queries.yaml (on a GPU, base.yaml) of the 19 classes
    sizes: list[tuple[int, int]]  # width, height
    device: str
    threads: int
    repeats: int
    folder: Path  # for files that a part makes


@dataclass(frozen=True)
class Timing:
    milliseconds: list[float]
    megabytes: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.milliseconds)


@dataclass(frozen=True)
class Row:
    case: str
    timings: dict[str, Timing]  # ours first
    notes: dict[str, str] = field(default_factory=dict)


def set_up(options: Options) -> None:
    """The same threads and allocator for every side."""
    torch.set_num_threads(options.threads)
    cv2.setNumThreads(options.threads)
    threadpool_limits(options.threads)
    reuse_freed_memory()


def timed(work: Work, options: Options, per: int = 1) -> Timing:
    """`per`: the number of items that one call does."""
    times = []
    for _ in range(options.repeats + 1):
        start = time.perf_counter()
        work()
        if options.device != "cpu":
            torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start) / per)
    return Timing(times[1:])  # the first warms up


def apart(make: Callable[..., Work], options: Options, *arguments: Any) -> Timing:
    """Time `make(options, *arguments)` in a new process, so that the peak memory is its own."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["unida_d2.engine.trainer"])
    with ProcessPoolExecutor(1, context) as pool:
        return pool.submit(_with_peak, make, options, arguments).result()


def _with_peak(make: Callable[..., Work], options: Options, arguments: tuple[Any, ...]) -> Timing:
    set_up(options)
    torch.manual_seed(0)
    logging.disable(logging.CRITICAL)  # the peers' chatter
    warnings.simplefilter("ignore")
    times = timed(make(options, *arguments), options).milliseconds
    if options.device != "cpu":
        return Timing(times, torch.cuda.max_memory_allocated() / 2**20)
    return Timing(times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
