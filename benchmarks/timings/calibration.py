"""HMC and SLIC, against scikit-image, OpenCV and per-mask code."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import cv2
import numpy as np
import torch
from scipy import ndimage
from skimage import segmentation

from benchmarks.reference_hmc import ReferenceHMC, masks_of
from unida_d2 import hmc
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.io.id_maps import read_values
from unida_d2.structures import PanopticLabel

from . import scenes
from .clock import Options, Row, Work, timed

WIDTH, CELL = 256, 8  # channels of the features, and pixels per cell
RULES = hmc.Rules()


def _skimage_slic(picture: np.ndarray) -> np.ndarray:
    count = picture[..., 0].size // RULES.superpixel_size**2
    return np.asarray(segmentation.slic(picture, count, RULES.compactness))


def _opencv_slic(picture: np.ndarray) -> np.ndarray:
    contrib = vars(cv2)["ximgproc"]
    lab = cv2.cvtColor(picture, cv2.COLOR_RGB2LAB)
    state = contrib.createSuperpixelSLIC(
        lab, contrib.SLIC, RULES.superpixel_size, RULES.compactness
    )
    state.iterate(3)  # as few as ours
    return np.asarray(state.getLabels())


def _edges(regions: np.ndarray) -> np.ndarray:
    return np.asarray(segmentation.find_boundaries(regions, mode="inner", background=-1))


def slic(options: Options) -> Iterator[Row]:
    """SLIC. Recall is the share of true edges within 2 pixels of a superpixel's"""
    for size in options.sizes:
        picture = scenes.picture(options, size)
        image = torch.from_numpy(picture).permute(2, 0, 1).to(options.device)
        works: dict[str, Work] = {
            "ours": partial(hmc.slic, image),
            "scikit-image": partial(_skimage_slic, picture),
        }
        if hasattr(cv2, "ximgproc"):
            works["OpenCV, 3 iterations"] = partial(_opencv_slic, picture)
        notes = {}
        if options.truth:
            truth = _edges(
                cv2.resize(read_values(str(options.truth)), size, interpolation=cv2.INTER_NEAREST)
            )
            found = (
                torch.as_tensor(works[name]()).cpu().numpy() for name in ("ours", "scikit-image")
            )
            near = (ndimage.maximum_filter(_edges(regions), 5)[truth].mean() for regions in found)
            notes["recall: ours, scikit-image"] = ", ".join(f"{100 * share:.1f}" for share in near)
        yield Row(scenes.title(size), {n: timed(w, options) for n, w in works.items()}, notes)


def _case(truth: PanopticLabel) -> tuple[PanopticLabel, torch.Tensor, hmc.Centroids]:
    """A teacher's label with a fifth of its masks missing, and features near their class."""
    torch.manual_seed(0)
    probs = (2 * torch.randn(len(truth), len(CITYSCAPES))).softmax(1)
    label = replace(truth, classes=probs.argmax(1), probs=probs)
    cells = label.paint(label.classes, 0)[::CELL, ::CELL]
    vectors = 0.2 * torch.randn(len(CITYSCAPES), WIDTH)[cells] + torch.randn(*cells.shape, WIDTH)
    centroids = hmc.Centroids(len(CITYSCAPES), WIDTH)
    centroids.start([(vectors.flatten(0, 1), cells.flatten())])
    return label.select(torch.arange(len(label)) % 5 > 0), vectors.permute(2, 0, 1), centroids


def _row(options: Options, size: scenes.Dimensions, masks: int) -> Row:
    picture = scenes.picture(options, size)
    label, features, centroids = _case(scenes.label(options, size, masks * 5 // 4))
    plain = masks_of(label)

    def theirs() -> object:
        superpixels = _skimage_slic(picture)
        reference = ReferenceHMC(
            features.numpy(), superpixels, centroids, CITYSCAPES.isthing, RULES
        )
        return reference(plain, tuple(hmc.STAGES))

    reference = timed(theirs, options)
    image, isthing = torch.from_numpy(picture).permute(2, 0, 1), torch.tensor(CITYSCAPES.isthing)
    given = [x.to(options.device) for x in (image, features, centroids, isthing, label)]
    ours = timed(lambda: hmc.calibrate(given[4], hmc.Evidence(*given[:4])), options)  # type: ignore[arg-type]
    return Row(
        scenes.title(size, masks), {"ours": ours, "scikit-image and per-mask code": reference}
    )


def calibration(options: Options) -> Iterator[Row]:
    """HMC's three stages and SLIC, with the features given"""
    return (_row(options, size, masks) for size in options.sizes for masks in scenes.SEGMENTS)
