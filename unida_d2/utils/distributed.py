"""Tensor operations across the processes of a distributed run. One process skips them."""

from collections.abc import Iterable, Sequence

import torch
import torch.distributed as dist
from torch import Tensor


def _world_size() -> int:
    """As `comm.get_world_size`, for the modules that work without Detectron2."""
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def shard[T](items: Sequence[T]) -> Sequence[T]:
    """Return this rank's part of `items`."""
    return items[dist.get_rank() :: _world_size()] if _world_size() > 1 else items


def all_reduce_sum(values: Tensor) -> Tensor:
    """Sum `values` over the ranks, in place."""
    if _world_size() > 1:
        dist.all_reduce(values)
    return values


def normaliser(counts: Tensor) -> Tensor:
    """Return the divisor of a loss that is summed over `counts` items on this rank.

    With it, the average of the ranks' losses is the mean over the items of all ranks.
    """
    return all_reduce_sum(counts.detach().float().clone()).clamp(min=1) / _world_size()


def all_reduce_mean(tensors: Sequence[Tensor]) -> None:
    """Average each tensor over the ranks, in place and in one exchange."""
    if _world_size() > 1 and tensors:
        means = all_reduce_sum(torch.cat([tensor.flatten() for tensor in tensors])) / _world_size()
        for tensor, mean in zip(tensors, means.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(mean.view_as(tensor))


def broadcast(tensors: Iterable[Tensor]) -> None:
    """Copy the values of rank 0 to every rank."""
    for tensor in tensors if _world_size() > 1 else ():
        values = tensor.contiguous()
        dist.broadcast(values, 0)
        tensor.copy_(values)
