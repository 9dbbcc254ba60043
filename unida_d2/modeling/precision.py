"""Autocast contexts for `UDA.PRECISION`."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    """Return a context that computes in `precision`: "float32", "bfloat16" or "auto".

    "auto" is bfloat16 where the device supports it natively, since emulating it is slower than
    float32. An autocast that is already on, such as `AMPTrainer`'s, is kept: torch caches cast
    weights, so nesting another type inside it would mix the two.
    """
    if torch.is_autocast_enabled(device.type):
        return nullcontext()
    enabled = precision == "bfloat16" or (precision == "auto" and _has_native_bfloat16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def no_autocast(device: torch.device) -> AbstractContextManager[Any]:
    """Return a context that turns autocast off, for sums that half precision cannot hold."""
    return torch.autocast(device.type, enabled=False)


def _has_native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
