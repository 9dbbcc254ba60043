"""Reads a picture together with its label."""

from dataclasses import replace

import numpy as np
import torch

from ..structures import UNKNOWN, PanopticLabel
from ..utils.errors import UserError
from .formats.base import Record
from .formats.coco.panoptic import read_label
from .io.images import read_picture


def label_file(record: Record) -> str:
    """Return the file to name in a message: the user's own, and not its copy in the cache."""
    file: str = record.get("label_file_name") or record["pan_seg_file_name"]
    return file


def read_pair(record: Record) -> tuple[np.ndarray, PanopticLabel]:
    """Return a record's RGB picture and its label, which must have the same size.

    If the record has a "background_category_id", its unlabelled pixels get that class.
    """
    picture, label = read_picture(record["file_name"]), read_label(record)
    if picture.shape[:2] != label.size:
        raise UserError(
            f"{record['file_name']}: it is {picture.shape[1]}x{picture.shape[0]} as a viewer shows "
            f"it, but its label in {label_file(record)} is {label.size[1]}x{label.size[0]}"
        )
    if (background := record.get("background_category_id")) is not None:
        label = label.append(torch.tensor([background]))
        label = replace(label, ids=label.ids.masked_fill(label.ids == UNKNOWN, len(label)))
        label = label.drop_empty()
    return picture, label
