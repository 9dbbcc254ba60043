"""Selects items of sequences."""

from collections.abc import Sequence


def spread[T](items: Sequence[T], count: int) -> list[T]:
    """Return up to `count` evenly spaced items."""
    count = min(count, len(items))
    return [items[i * len(items) // count] for i in range(count)]
