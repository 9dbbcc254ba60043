"""Reads every file of a run once, so that a bad one stops it before the first step."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

from .catalog import labelled_records, picture_files
from .images import read_picture
from .samples import read_pair

T = TypeVar("T")


def verify_datasets(labelled: Sequence[str], unlabelled: Sequence[str]) -> None:
    # List everything first: a misspelt name should not wait for the other datasets' files.
    records = {name: labelled_records(name) for name in labelled}
    files = {name: picture_files(name) for name in unlabelled}
    for name in records:
        _read_all(name, read_pair, records[name])
    for name in files:
        _read_all(name, read_picture, files[name])


def _read_all(name: str, read: Callable[[T], object], items: Sequence[T]) -> None:
    def check(item: T) -> None:
        read(item)  # the result is dropped here, so that finished pictures do not pile up

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        checks = pool.map(check, items)
        for _ in tqdm(checks, f"checking {name}", len(items), leave=False, delay=1, disable=None):
            pass
