"""What the processes of a distributed run share. In a single process none of this does anything."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def count() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def own_part(items: Sequence[T]) -> Sequence[T]:
    return items[dist.get_rank() :: count()] if count() > 1 else items


def collect(value: T) -> list[T]:
    """Every rank's `value`."""
    values = [value] * count()
    if count() > 1:
        dist.all_gather_object(values, value)
    return values


def total(values: Tensor) -> Tensor:
    """Sum `values` over the ranks, in place."""
    if count() > 1:
        dist.all_reduce(values)
    return values


def normaliser(counts: Tensor) -> Tensor:
    """What to divide sums over `counts` items by, for the ranks' mean to be the mean over all."""
    return total(counts.detach().float().clone()).clamp(min=1) / count()


def average(tensors: Sequence[Tensor]) -> None:
    """Make each tensor the ranks' mean, in one exchange."""
    if count() > 1 and tensors:
        means = total(torch.cat([tensor.flatten() for tensor in tensors])) / count()
        for tensor, mean in zip(tensors, means.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


def follow_first(tensors: Iterable[Tensor]) -> None:
    """Give every rank the values of rank 0."""
    for tensor in tensors if count() > 1 else ():
        values = tensor.contiguous()
        dist.broadcast(values, 0)
        tensor.copy_(values)
