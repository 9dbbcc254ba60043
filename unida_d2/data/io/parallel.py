"""Thread pools for reading and writing files. Image codecs release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

from tqdm import tqdm

from ...utils.errors import ErrorHandler, handle_errors, raise_error

MAX_THREADS = 16


def in_parallel[T, R](
    work: Callable[[T], R], items: Sequence[T], title: str, report: ErrorHandler = raise_error
) -> Iterator[tuple[T, R]]:
    """Yield each item with `work(item)`, in order. Only a few results are held at a time."""
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    running: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for done, item in enumerate(tqdm(items, title, leave=False, delay=1, disable=None)):
            ahead = items[done + len(running) : done + 2 * threads]
            running.extend(pool.submit(work, later) for later in ahead)
            with handle_errors(report):
                yield item, running.popleft().result()


def read_ahead[T](items: Iterable[T]) -> Generator[T]:
    """Yield `items`, fetching the next one in a thread while the current one is in use."""
    source = iter(items)
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(lambda: list(islice(source, 1)))
        while ready := coming.result():
            coming = pool.submit(lambda: list(islice(source, 1)))
            yield ready.pop()
