"""What trainer, methods and predictor require of a network."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode
from detectron2.modeling import META_ARCH_REGISTRY
from torch import Tensor, nn

from ..data.classes import Classes
from ..errors import UserError, check_choice
from ..structures import NetworkOutput, PanopticLabel, Size

# Maps a (B, D, h, w) feature map to a correction of the same shape that is added to it.
Memory = Callable[[Tensor], Tensor]


class Network(nn.Module, ABC):
    classes: Classes
    backbone: nn.Module
    feature_width: int  # D of `NetworkOutput.features`

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @abstractmethod
    def run(self, images: Sequence[Tensor], memory: Memory | None = None) -> NetworkOutput:
        """One pass over (3, H, W) RGB images with values in 0..255, of any sizes."""

    @torch.no_grad()
    def predict(self, image: Tensor, size: Size) -> PanopticLabel:
        """What the user gets for one image: a label of `size` in the dataset's classes."""
        label = self.run([image]).predict([size])[0]
        return label.select(label.classes < len(self.classes))


def build_network(cfg: CfgNode, classes: Classes) -> Network:
    """Detectron2's `build_model`, for given classes."""
    name = cfg.MODEL.META_ARCHITECTURE
    kinds = {key: kind for key, kind in META_ARCH_REGISTRY if issubclass(kind, Network)}
    check_choice("MODEL.META_ARCHITECTURE", name, kinds)
    network: Network = kinds[name](cfg, classes=classes)
    try:
        return network.to(cfg.MODEL.DEVICE)
    except (RuntimeError, AssertionError) as error:
        raise UserError(f"MODEL.DEVICE: {str(error).splitlines()[0]}") from error


def autocast(device: torch.device, precision: str) -> Any:
    """A context for `UDA.PRECISION`. Emulated bfloat16 is slower than float32, hence "auto"."""
    enabled = precision == "bfloat16" or (precision == "auto" and _native_bfloat16(device))
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)


def _native_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()
