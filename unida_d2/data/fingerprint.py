"""Recognises a dataset by the content of its files, wherever it lies and whatever it is called."""

import hashlib
import os
from collections.abc import Iterable, Set

from ..utils.errors import as_user_error

Fingerprint = list[int]
_KEPT = 256  # hashes: the lowest ones are a random sample that two datasets can compare (MinHash)
_WHOLE_BYTES = 2**16  # of a larger file, only a few chunks are read
_CHUNKS, _CHUNK_BYTES = 4, 2**12


def file_hash(path: str) -> int:
    with as_user_error(path, OSError), open(path, "rb", buffering=0) as file:
        size = os.fstat(file.fileno()).st_size
        content = hashlib.blake2b(str(size).encode(), digest_size=7)
        if size <= _WHOLE_BYTES:
            content.update(file.readall())
        else:
            for chunk in range(_CHUNKS):
                file.seek(size * (2 * chunk + 1) // (2 * _CHUNKS))
                content.update(file.read(_CHUNK_BYTES))
    return int.from_bytes(content.digest())


def fingerprint(hashes: Iterable[int]) -> Fingerprint:
    return sorted(set(hashes))[:_KEPT]


def overlap(stored: Fingerprint, hashes: Set[int]) -> tuple[float, float]:
    """Estimate the share of a stored dataset, and of the one with all `hashes`, that both have."""
    comparable = [x for x in hashes if x <= stored[-1]] if len(stored) == _KEPT else hashes
    shared = len(hashes & set(stored))
    return shared / len(stored), shared / max(1, len(comparable))
