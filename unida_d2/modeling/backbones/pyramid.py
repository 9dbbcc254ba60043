"""Makes a feature pyramid with fixed strides from any backbone."""

import math

import torch.nn.functional as F
from detectron2.layers import ShapeSpec
from detectron2.modeling import Backbone
from torch import Tensor

STRIDES = (4, 8, 16, 32)


def pyramid_names(shapes: dict[str, ShapeSpec]) -> list[str]:
    """Return, for each of `STRIDES`, the deepest output among those nearest in stride."""
    return [
        min(reversed(shapes), key=lambda name: abs(math.log2(shapes[name].stride / stride)))
        for stride in STRIDES
    ]


def pyramid_channels(backbone: Backbone) -> list[int]:
    """Return the channels of each map that `pyramid` gives."""
    shapes = backbone.output_shape()
    return [shapes[name].channels for name in pyramid_names(shapes)]


def pyramid(backbone: Backbone, images: Tensor) -> list[Tensor]:
    """Run `backbone`, and return one map per stride in `STRIDES`, resized where necessary."""
    maps, levels = backbone(images), []
    for name, stride in zip(pyramid_names(backbone.output_shape()), STRIDES, strict=True):
        level, size = maps[name], (images.shape[2] // stride, images.shape[3] // stride)
        levels.append(
            level if level.shape[2:] == size else F.interpolate(level, size, mode="bilinear")
        )
    return levels
