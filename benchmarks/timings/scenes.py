"""One photograph at any size, with a label of any number of segments along its edges."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from skimage import data, segmentation

from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.formats.coco.panoptic import writing
from unida_d2.data.io.images import read_picture
from unida_d2.structures import PanopticLabel

from .clock import Options

Dimensions = tuple[int, int]  # width, height
SEGMENTS = (10, 200)
STUFF = sum(not c.isthing for c in CITYSCAPES)


def title(size: Dimensions, segments: int | None = None) -> str:
    return f"{size[0]}x{size[1]}" + (f", {segments} segments" if segments else "")


def picture(options: Options, size: Dimensions) -> np.ndarray:
    whole = read_picture(options.image) if options.image else data.astronaut()
    return np.array(Image.fromarray(whole).resize(size))


def label(options: Options, size: Dimensions, segments: int) -> PanopticLabel:
    """Every pixel is labelled. Up to half of the segments are stuff."""
    regions = segmentation.slic(
        picture(options, (512, 256)), 3 * segments, 30, enforce_connectivity=False, start_label=0
    )
    ids = torch.from_numpy(regions) * segments // (int(regions.max()) + 1) + 1
    stuff = min(STUFF, segments // 2)
    things = STUFF + torch.arange(segments - stuff) % (len(CITYSCAPES) - STUFF)
    classes = torch.cat([torch.arange(stuff), things])
    return PanopticLabel.of(ids, classes).resized((size[1], size[0])).drop_empty()


def dataset(options: Options, size: Dimensions, segments: int, copies: int = 1) -> str:
    """A labelled folder that holds the picture as JPEG."""
    folder = options.folder / f"{size[0]}x{size[1]}-{segments}-{copies}"
    if not folder.exists():
        Path(folder, "images").mkdir(parents=True)
        shown, truth = Image.fromarray(picture(options, size)), label(options, size, segments)
        with writing(folder, CITYSCAPES) as writer:
            for number in range(copies):
                shown.save(folder / "images" / f"{number}.jpg", quality=90)
                writer.add(str(number), f"{number}.jpg", truth)
    return str(folder)
