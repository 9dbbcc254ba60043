"""Networks. Importing this package registers them with Detectron2."""

from .backbones.pyramid import TimmBackbone
from .build import build_network
from .deeplab import DeepLabV2
from .network import Network
from .unidaformer.network import UniDAformer

__all__ = ["DeepLabV2", "Network", "TimmBackbone", "UniDAformer", "build_network"]
