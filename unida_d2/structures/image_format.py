"""Converts between RGB, which this package works in, and Detectron2's `INPUT.FORMAT`."""

from torch import Tensor

IMAGE_FORMATS = ("RGB", "BGR", "L")


def from_rgb(image: Tensor, image_format: str) -> Tensor:
    """Convert a (..., 3, H, W) RGB image. "L" gives one channel, rounded as Pillow does."""
    if image_format == "L":
        red, green, blue = image.float().split(1, -3)
        return ((19595 * red + 38470 * green + 7471 * blue + 32768) / 65536).floor().to(image.dtype)
    return image.flip(-3) if image_format == "BGR" else image


def to_rgb(image: Tensor, image_format: str) -> Tensor:
    """Convert a (C, H, W) image to RGB. One channel is repeated."""
    if len(image) == 1:
        return image.expand(3, -1, -1)
    return image.flip(0) if image_format == "BGR" else image
