"""Adaptation methods. Each file registers one under its name in `UDA.METHODS`."""

from ..data.loading.samples import Batch, Sample
from ..data.loading.stages import Stage
from . import (
    adaptsegnet,
    advent,
    averaging,
    crst,
    daf,
    dha,
    distillation,
    fcnw,
    fda,
    restyle,
    self_training,
)
from .base import METHOD_REGISTRY, Method, frozen_copy, target_losses, update_copy

__all__ = [
    "METHOD_REGISTRY",
    "Batch",
    "Method",
    "Sample",
    "Stage",
    "adaptsegnet",
    "advent",
    "averaging",
    "crst",
    "daf",
    "dha",
    "distillation",
    "fcnw",
    "fda",
    "frozen_copy",
    "restyle",
    "self_training",
    "target_losses",
    "update_copy",
]
