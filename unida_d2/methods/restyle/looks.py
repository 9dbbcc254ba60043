"""Cheap ways to give a source crop the look of a target picture, without moving a pixel.

Each takes the (H, W, 3) uint8 crop, the whole target picture, and the window of that picture at
the crop's own place and size. It returns the new crop, which may leave the range 0 to 255.
"""

from collections.abc import Callable

import cv2
import numpy as np
import torch

from ..fda import swap_amplitudes

Look = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]

_FDA_BETA = 0.01
_MAX_GAIN = 4.0  # of contrast, so that a flat region's noise does not become a pattern
_LOCAL_CELL, _LOCAL_SIGMA = 8, 3.0  # pixels per cell of local statistics, and their blur in cells
_GRAIN_SIGMAS = (1.0, 2.0, 4.0)  # in pixels: the blurs between which bands of detail lie


def _some_pixels(picture: np.ndarray) -> np.ndarray:
    return picture[::3, ::3].reshape(-1, 3).astype(np.float32)


def palette(crop: np.ndarray, whole: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Give each pixel the target's colour at its own rank of brightness."""
    colours, grey = _some_pixels(whole), cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)
    order = colours.sum(1).argsort()
    sums = np.cumsum(np.vstack([np.zeros(3), colours[order]]), 0)
    # A grey level takes the mean of the colours at all the ranks that its pixels have.
    shares = (
        np.cumsum([0, *np.bincount(np.asarray(grey, np.uint8).ravel(), minlength=256)]) / grey.size
    )
    edges = (shares * len(colours)).astype(int)
    first = edges[:-1].clip(max=len(colours) - 1)
    last = np.maximum(edges[1:], first + 1)
    return ((sums[last] - sums[first]) / (last - first)[:, None]).astype(np.float32)[grey]


def colour(crop: np.ndarray, whole: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Give the crop the mean and the covariance of the target's colours."""

    def root(pixels: np.ndarray, power: float) -> np.ndarray:
        values, axes = np.linalg.eigh(np.cov(pixels.T, bias=True) + 4 * np.eye(3))
        return np.asarray(axes * values**power @ axes.T)

    own, wanted = _some_pixels(crop), _some_pixels(whole)
    matrix = root(wanted, 0.5) @ root(own, -0.5)
    return cv2.transform(crop, np.c_[matrix, wanted.mean(0) - matrix @ own.mean(0)])


def local(crop: np.ndarray, whole: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Replace the crop's blurred colour and its local contrast by the target's at that place."""
    size = crop.shape[1], crop.shape[0]
    cells = [-(-n // _LOCAL_CELL) for n in size]

    def blurred(values: np.ndarray) -> np.ndarray:
        small = cv2.resize(values, cells, interpolation=cv2.INTER_AREA)
        return cv2.resize(cv2.GaussianBlur(small, (0, 0), _LOCAL_SIGMA), size)

    def parts(picture: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean = blurred(values := picture.astype(np.float32))
        detail = values - mean
        return mean, detail, np.sqrt(blurred(cv2.transform(detail**2, np.ones((1, 3)))) + 3)

    (_, detail, contrast), (mean, _, wanted) = parts(crop), parts(window)
    return np.asarray(mean + detail * np.minimum(wanted / contrast, _MAX_GAIN)[..., None])


def fourier(crop: np.ndarray, whole: np.ndarray, window: np.ndarray) -> np.ndarray:
    """FDA: take the amplitudes of the target's lowest frequencies."""
    image, style = (torch.from_numpy(x).permute(2, 0, 1) for x in (crop, whole))
    return swap_amplitudes(image, style, _FDA_BETA).permute(1, 2, 0).numpy()


def match_grain(crop: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Soften each band of fine detail that the target has less of, and add noise to the others.

    A band's strength is its median size, which follows noise and blur more than it does edges.
    """

    def bands(picture: np.ndarray) -> list[np.ndarray]:
        blurs = [picture, *(cv2.GaussianBlur(picture, (0, 0), s) for s in _GRAIN_SIGMAS)]
        return [blurs[i] - blurs[i + 1] for i in range(len(_GRAIN_SIGMAS))]

    result, noise = crop.astype(np.float32), torch.randn(crop.shape).numpy()
    noise = noise + noise[..., :1] + noise[..., 1:2] + noise[..., 2:]  # mostly in brightness
    for three in zip(*map(bands, (result, window.astype(np.float32), noise)), strict=True):
        have, want, unit = (np.median(np.abs(_some_pixels(x))) + 1e-3 for x in three)
        if want < have:
            result += (want / have - 1) * three[0]
        else:
            result += np.sqrt(want**2 - have**2) / unit * three[2]
    return result


def _reversed(look: Look) -> Look:
    return lambda crop, whole, window: look(255 - crop, whole, window)


REVERSED = "reversed_"  # before a look's name: the look is given to the crop's negative
# Checkpoints store a look by its position, so new ones go at the end.
LOOKS: dict[str, Look] = {"none": lambda crop, whole, window: crop}
for _name, _look in (("palette", palette), ("colour", colour), ("local", local), ("fda", fourier)):
    LOOKS |= {_name: _look, REVERSED + _name: _reversed(_look)}
