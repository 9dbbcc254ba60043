"""Builds the network that a config names, or wraps a model that is already built."""

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..structures import Classes
from ..utils.errors import IMPORT_HINT, UserError, check_choice
from .inputs import InputSpec
from .network import Network
from .wrappers.base import WRAPPER_REGISTRY, find_wrapper


def build_network(cfg: CfgNode, classes: Classes | None = None) -> Network:
    """Like Detectron2's `build_model`, but the result is always a `Network`.

    `classes` default to `UDA.CLASSES`, or else to the classes of `DATASETS.TRAIN`.
    """
    builders = {
        name: wrapper.build_model if (wrapper := find_wrapper(build)) else build
        for name, build in META_ARCH_REGISTRY
        if find_wrapper(build) or Network in getattr(build, "__mro__", ())
    }
    check_choice("MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, builders, IMPORT_HINT)
    InputSpec.from_config(cfg)  # refuses bad values before a stock constructor asserts on them
    if cfg.MODEL.DEVICE.startswith("mps"):
        raise UserError("MODEL.DEVICE: mps has no float64, which this package needs; use cpu")
    if classes is not None:
        cfg = cfg.clone()
        cfg.defrost()
        cfg.UDA.CLASSES = classes.to_coco()
    network = as_network(builders[cfg.MODEL.META_ARCHITECTURE](cfg), cfg)
    try:
        return network.to(cfg.MODEL.DEVICE)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"MODEL.DEVICE: {str(error).splitlines()[0]}") from error


def as_network(model: nn.Module, cfg: CfgNode) -> Network:
    """Return `model` if it is a `Network`, or else a wrapper that shares its weights.

    The model keeps its device and its training or eval mode.
    """
    if isinstance(model, DistributedDataParallel):
        model = model.module
    if isinstance(model, Network):
        return model
    if (wrapper := find_wrapper(type(model))) is None:
        wrapped = ", ".join(name for name, _ in WRAPPER_REGISTRY)
        raise UserError(
            f"cannot adapt a {type(model).__name__}: "
            f"it is not a unida_d2.modeling.Network, and there are wrappers only for {wrapped}"
        )
    network = wrapper(cfg, model=model)
    network.training = model.training  # `train()` would also set the mode of each submodule
    return network.to(next(model.parameters()).device)
