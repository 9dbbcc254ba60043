"""Domain-adaptive panoptic segmentation for Detectron2.

Importing this package loads neither torch nor Detectron2. The first use of one of its names does,
and registers its networks, methods and datasets.
"""

from importlib import import_module
from typing import Any

from .utils.compat import import_detectron2

__version__ = "0.4.0"

_MODULES = {
    "add_unida_config": "config",
    "load_config": "config",
    "register_config_keys": "config",
    "register_dataset": "data.catalog",
    "PanopticMapper": "data.loading.mapper",
    "PanopticEvaluator": "evaluation.evaluator",
    "HMCHook": "engine.hmc_hook",
    "Predictor": "inference.predictor",
    "Trainer": "engine.trainer",
}
__all__ = list(_MODULES)


def register_all() -> None:
    """Enter this package's networks, methods and datasets in their registries."""
    import_detectron2()
    for module in ("modeling", "methods", "data.register_builtin"):
        import_module(f"{__name__}.{module}")


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    register_all()
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
