"""Ways to adapt, by their names in `UDA.METHODS`."""

from collections.abc import Callable

from detectron2.config import CfgNode

from ..modeling import Network
from .advent import AdvEnt
from .adversarial import DoubleHinge, PlainGAN
from .averaging import Averaging
from .base import Method
from .crst import CRST
from .distillation import Distillation
from .fda import FDA
from .feature_alignment import DAF, FCNW
from .self_training.method import SelfTraining

METHODS: dict[str, Callable[[CfgNode, Network], Method]] = {
    "self_training": SelfTraining,
    "dha": DoubleHinge,
    "gan": PlainGAN,
    "distillation": Distillation,
    "averaging": Averaging,
    "fda": FDA,
    "advent": AdvEnt,
    "crst": CRST,
    "daf": DAF,
    "fcnw": FCNW,
}

__all__ = ["METHODS", "Method"]
