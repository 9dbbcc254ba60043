"""Hierarchical Mask Calibration (Zhang et al., CVPR 2023). Tensors in, tensors out."""

from .centroids import Centroids, class_examples
from .slic import slic
from .stages import STAGES, Evidence, Rules, calibrate, calibration_steps

__all__ = [
    "STAGES",
    "Centroids",
    "Evidence",
    "Rules",
    "calibrate",
    "calibration_steps",
    "class_examples",
    "slic",
]
