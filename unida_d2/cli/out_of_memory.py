"""A GPU that runs out of memory ends a command with one line."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from ..utils.errors import UserError


@contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(f"the GPU is out of memory: {remedy}") from error
