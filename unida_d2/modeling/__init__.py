"""Networks. Importing this package registers them with Detectron2."""

from .backbones.pyramid import TimmBackbone
from .build import as_network, build_network
from .deeplab import DeepLabV2
from .network import Network
from .unidaformer.network import UniDAformer
from .wrappers.base import WRAPPER_REGISTRY, Wrapper
from .wrappers.panoptic_fpn import PanopticFPNNetwork

__all__ = [
    "WRAPPER_REGISTRY",
    "DeepLabV2",
    "Network",
    "PanopticFPNNetwork",
    "TimmBackbone",
    "UniDAformer",
    "Wrapper",
    "as_network",
    "build_network",
]
