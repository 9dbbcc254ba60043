"""Self-training with Hierarchical Mask Calibration."""

from .method import SelfTraining

__all__ = ["SelfTraining"]
