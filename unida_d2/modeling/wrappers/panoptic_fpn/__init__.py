"""Detectron2's own PanopticFPN behind our `Network` contract."""

from .network import PanopticFPNNetwork, with_class_counts

__all__ = ["PanopticFPNNetwork", "with_class_counts"]
