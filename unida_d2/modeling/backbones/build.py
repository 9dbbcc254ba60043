"""Registers the timm backbones with Detectron2."""

from detectron2.config import CfgNode
from detectron2.layers import ShapeSpec
from detectron2.modeling import BACKBONE_REGISTRY, Backbone

from .timm_backbone import TimmBackbone
from .vit import VitBackbone


@BACKBONE_REGISTRY.register()
def build_unida_timm_backbone(cfg: CfgNode, input_shape: ShapeSpec) -> Backbone:
    """Build `UDA.VIT.NAME` if it is set, and otherwise `UDA.TIMM.NAME`."""
    return VitBackbone(cfg) if cfg.UDA.VIT.NAME else TimmBackbone(cfg)
