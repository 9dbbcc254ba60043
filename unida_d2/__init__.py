"""Domain-adaptive panoptic segmentation for Detectron2.

Importing this package loads neither torch nor Detectron2; reaching one of the names below does.
"""

from importlib import import_module
from typing import Any

from .utils.compat import import_detectron2

__version__ = "0.2.0"

_HOMES = {
    "add_unida_config": "config.defaults",
    "load_config": "config.load",
    "register_dataset": "data.catalog",
    "PanopticEvaluator": "evaluation.evaluator",
    "HMCHook": "engine.hmc_hook",
    "Predictor": "inference.predictor",
    "Trainer": "engine.trainer",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_detectron2()
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
