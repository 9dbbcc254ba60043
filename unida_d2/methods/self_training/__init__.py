"""Self-training with Hierarchical Mask Calibration."""
