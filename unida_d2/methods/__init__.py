"""Ways to adapt, by their names in `UDA.METHODS`."""

from collections.abc import Callable

from detectron2.config import CfgNode

from ..modeling import Network
from .adversarial import DoubleHinge, PlainGAN
from .base import Method
from .distillation import Distillation
from .self_training import SelfTraining

METHODS: dict[str, Callable[[CfgNode, Network], Method]] = {
    "self_training": SelfTraining,
    "dha": DoubleHinge,
    "gan": PlainGAN,
    "distillation": Distillation,
}

__all__ = ["METHODS", "Method"]
