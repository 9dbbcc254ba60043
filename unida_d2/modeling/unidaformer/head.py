"""The interface and the registry of `UniDAformer`'s heads."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2.config import CfgNode, configurable
from detectron2.modeling import BACKBONE_REGISTRY, Backbone, build_backbone
from torch import Tensor, nn

from ...continual.memory import Memory
from ...structures import Classes, PanopticLabel, Size
from ...utils.errors import UserError, check_choice
from ...utils.registry import Registry
from ..backbones.pyramid import pyramid, pyramid_channels
from ..traced import TracedSegments

HEAD_REGISTRY = Registry("MODEL.UNIDAFORMER.HEAD")


class HeadOutput(NamedTuple):
    """A head's output for a padded batch of B images of H x W pixels."""

    images: Sequence[Any]  # one object per image, for the head's own `losses` and `predict`
    features: Tensor  # (B, feature_width, h, w) at any stride, which adaptation methods read
    dense_logits: Tensor  # (B, C, H / 4, W / 4) class logits


class Head(nn.Module, ABC):
    """All of a `UniDAformer` but the backbone. It is built as `Head(cfg, backbone, classes)`.

    A subclass sets the two widths, and implements `forward`, `losses` and `predict`.
    """

    feature_width: int  # the channels of `HeadOutput.features`
    memory_width: int  # the channels of the maps to which `forward` adds `memory(map)`
    class_layers: tuple[str, ...] = ()  # the submodules whose shape depends on the classes
    isthing: Tensor  # (C,)

    @configurable
    def __init__(self, *, backbone: Backbone, classes: Classes) -> None:
        """The backbone belongs to the network, so a head must not keep it as a submodule."""
        super().__init__()
        self.num_classes = len(classes.isthing)  # including a hidden background class
        self.channels = pyramid_channels(backbone)  # of the maps that `encode` returns by default
        self.register_buffer("isthing", torch.tensor(classes.isthing), persistent=False)

    @classmethod
    def from_config(cls, cfg: CfgNode, backbone: Backbone, classes: Classes) -> dict[str, Any]:
        return {"backbone": backbone, "classes": classes}

    @classmethod
    def build_backbone(cls, cfg: CfgNode) -> Backbone:
        """Build the backbone for this head. A head may leave out parts that it does not use."""
        check_choice("MODEL.BACKBONE.NAME", cfg.MODEL.BACKBONE.NAME, dict(iter(BACKBONE_REGISTRY)))
        return build_backbone(cfg)

    def encode(self, backbone: Backbone, batch: Tensor) -> list[Tensor]:
        """Run the backbone. By default, return its maps at strides 4, 8, 16 and 32."""
        return pyramid(backbone, batch)

    @abstractmethod
    def forward(
        self, maps: Sequence[Tensor], sizes: Sequence[Size], memory: Memory | None
    ) -> HeadOutput:
        """Run on the result of `encode`. `sizes` are the images' sizes before padding."""

    @abstractmethod
    def losses(self, images: Sequence[Any], labels: Sequence[PanopticLabel]) -> dict[str, Tensor]:
        """Return the weighted losses of `HeadOutput.images`. See `NetworkOutput.losses`."""

    @abstractmethod
    def predict(self, image: Any, size: Size, threshold: float | None) -> PanopticLabel:
        """Return the label of one of `HeadOutput.images`. See `NetworkOutput.predict`."""

    def dense_logits(self, maps: Sequence[Tensor], sizes: Sequence[Size]) -> Tensor:
        """Return the dense logits without a memory. Override it to skip the rest of `forward`."""
        return self.forward(maps, sizes, None).dense_logits

    def set_progress(self, fraction: float) -> None:
        """Receive the fraction of the source stage that is done. It is called before each step."""

    def traced_segments(self, image: Any, image_size: Tensor, size: Tensor) -> TracedSegments:
        """The form of `predict` that traces to ONNX. A head without one cannot be exported."""
        raise UserError(f"{type(self).__name__} has no ONNX form: export to .pth")

    def traced_logits(self, image: Any) -> Tensor:
        """Return the `logits` of `traced_segments`. Their shape must not depend on the image."""
        raise NotImplementedError
