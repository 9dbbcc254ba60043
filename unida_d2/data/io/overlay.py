"""Draws a label over its picture."""

import numpy as np
import torch
from PIL import Image

from ...structures import Classes, PanopticLabel


def overlay(picture: np.ndarray, label: PanopticLabel, classes: Classes) -> Image.Image:
    """Tint segments with their class colour, outline things in white, and darken void pixels."""
    categories = [classes[number] for number in label.classes.tolist()]
    palette = np.array([(0, 0, 0), *(c.color for c in categories)], np.uint8)
    ids = label.ids.numpy()
    drawn = np.array(
        Image.blend(Image.fromarray(picture), Image.fromarray(palette.take(ids, 0)), 0.6)
    )
    edges = np.zeros(ids.shape, bool)
    edges[1:] = ids[1:] != ids[:-1]
    edges[:, 1:] |= ids[:, 1:] != ids[:, :-1]
    things = label.paint(
        torch.tensor([c.isthing for c in categories], dtype=torch.bool), False
    ).numpy()
    near_thing = things.copy()
    near_thing[1:] |= things[:-1]
    near_thing[:, 1:] |= things[:, :-1]
    drawn[edges & near_thing] = 255
    return Image.fromarray(drawn)
