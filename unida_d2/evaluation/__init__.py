"""Panoptic quality and mean IoU."""
