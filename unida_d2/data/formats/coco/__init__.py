"""The COCO panoptic format."""
