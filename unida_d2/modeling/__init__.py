"""Networks. Importing this package registers them with Detectron2."""

from .backbone import TimmBackbone
from .network import Network
from .unidaformer import UniDAformer

__all__ = ["Network", "TimmBackbone", "UniDAformer"]
