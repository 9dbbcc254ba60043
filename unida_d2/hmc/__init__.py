"""Hierarchical Mask Calibration (Zhang et al., CVPR 2023). It works on plain tensors."""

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
