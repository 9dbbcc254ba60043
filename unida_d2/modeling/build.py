"""Builds the network that a config names."""

from collections.abc import Callable

from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY, PanopticFPN

from ..structures import Classes
from ..utils.errors import UserError, check_choice
from .network import Network
from .wrappers.panoptic_fpn import PanopticFPNNetwork


def build_network(cfg: CfgNode, classes: Classes) -> Network:
    """Detectron2's `build_model`, for given classes."""
    kinds: dict[str, Callable[..., Network]] = {
        name: kind if issubclass(kind, Network) else PanopticFPNNetwork
        for name, kind in META_ARCH_REGISTRY
        if isinstance(kind, type) and issubclass(kind, Network | PanopticFPN)
    }
    check_choice("MODEL.META_ARCHITECTURE", cfg.MODEL.META_ARCHITECTURE, kinds)
    network = kinds[cfg.MODEL.META_ARCHITECTURE](cfg, classes=classes)
    try:
        return network.to(cfg.MODEL.DEVICE)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"MODEL.DEVICE: {str(error).splitlines()[0]}") from error
