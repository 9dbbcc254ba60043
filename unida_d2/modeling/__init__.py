"""The networks, and what a new one is built from. Importing this package registers them."""

# ruff: noqa: E402
from ..utils.compat import import_detectron2

import_detectron2()  # a user's own network may import this package first

from detectron2.modeling import META_ARCH_REGISTRY

from ..continual.memory import Memory, Site
from ..structures import NetworkOutput, PanopticLabel
from .backbones.build import build_unida_timm_backbone
from .backbones.timm_backbone import TimmBackbone
from .backbones.vit import VitBackbone
from .build import as_network, build_network
from .deeplab import DeepLabV2
from .inputs import InputSpec
from .network import Network
from .semantic import SemanticNetwork, SemanticOutput
from .traced import OnnxModule, TracedSegments
from .unidaformer.centers import CentersHead
from .unidaformer.detr import DetrHead
from .unidaformer.eomt import EomtHead
from .unidaformer.head import HEAD_REGISTRY, Head, HeadOutput
from .unidaformer.mask_decoder import MaskDecoderHead
from .unidaformer.network import UniDAformer
from .unidaformer.query_head import QueryHead
from .wrappers.base import WRAPPER_REGISTRY, Wrapper
from .wrappers.panoptic_fpn import PanopticFPNNetwork

__all__ = [
    "HEAD_REGISTRY",
    "META_ARCH_REGISTRY",
    "WRAPPER_REGISTRY",
    "CentersHead",
    "DeepLabV2",
    "DetrHead",
    "EomtHead",
    "Head",
    "HeadOutput",
    "InputSpec",
    "MaskDecoderHead",
    "Memory",
    "Network",
    "NetworkOutput",
    "OnnxModule",
    "PanopticFPNNetwork",
    "PanopticLabel",
    "QueryHead",
    "SemanticNetwork",
    "SemanticOutput",
    "Site",
    "TimmBackbone",
    "TracedSegments",
    "UniDAformer",
    "VitBackbone",
    "Wrapper",
    "as_network",
    "build_network",
    "build_unida_timm_backbone",
]
