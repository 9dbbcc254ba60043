"""The base class and the registry of wrappers."""

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn

from ...utils.registry import Registry
from ..network import Network

# Maps a meta-architecture's class name to its `Wrapper`, which also serves its subclasses.
WRAPPER_REGISTRY = Registry("MODEL.META_ARCHITECTURE")


class Wrapper(Network):
    """A `Network` around another project's model. It is built as `Wrapper(cfg, model=model)`."""

    @classmethod
    def build_model(cls, cfg: CfgNode) -> nn.Module:
        """Build a new model to wrap, for the classes that `cfg` gives."""
        return META_ARCH_REGISTRY.get(cfg.MODEL.META_ARCHITECTURE)(cfg)


def find_wrapper(model_type: object) -> type[Wrapper] | None:
    """Return the wrapper registered for `model_type` or its nearest base class, if any."""
    names = (base.__name__ for base in getattr(model_type, "__mro__", ()))
    return next((WRAPPER_REGISTRY.get(name) for name in names if name in WRAPPER_REGISTRY), None)
