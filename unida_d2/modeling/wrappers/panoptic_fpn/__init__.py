"""The wrapper that gives Detectron2's PanopticFPN the `Network` interface."""

from .network import PanopticFPNNetwork, with_class_counts

__all__ = ["PanopticFPNNetwork", "with_class_counts"]
