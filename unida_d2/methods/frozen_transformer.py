"""A pretrained vision transformer that is never trained, as an opinion apart from the network's."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from torch import Tensor

from ..modeling.backbones.timm_models import create_timm_model
from ..modeling.backbones.vit import quicken_attention
from ..modeling.precision import autocast
from ..utils.errors import UserError

KEY = "UDA.HMC.FROZEN"


@lru_cache(maxsize=1)  # the methods of a run share it
def _load(name: str, device: str) -> Any:
    model = create_timm_model(f"{KEY}.MODEL", name, pretrained=True, num_classes=0)
    if not hasattr(model, "patch_embed") or not hasattr(model, "blocks"):
        raise UserError(f"{KEY}.MODEL: {name} is not a vision transformer")
    quicken_attention(model)
    return model.eval().requires_grad_(False).to(device)


class FrozenTransformer:
    """It is loaded by name. It is no module, so that it is in no checkpoint."""

    @configurable
    def __init__(self, *, model_name: str, max_patches: int, precision: str, device: str) -> None:
        """`UDA.HMC.FROZEN` explains the arguments."""
        self.name = model_name
        self.model = model = _load(model_name, device)
        self.max_patches, self.precision, self.device = max_patches, precision, torch.device(device)
        self.width, self.depth = model.embed_dim, len(model.blocks)
        self.mean, self.std = (
            255 * torch.tensor(model.pretrained_cfg[name], device=device).view(3, 1, 1)
            for name in ("mean", "std")
        )

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        return {
            "model_name": cfg.UDA.HMC.FROZEN.MODEL,
            "max_patches": cfg.UDA.HMC.FROZEN.MAX_PATCHES,
            "precision": cfg.UDA.PRECISION,
            "device": cfg.MODEL.DEVICE,
        }

    @torch.no_grad()
    def __call__(self, image: Tensor, blocks: Sequence[int], patch_pixels: int) -> Tensor:
        """Return the (h, w, blocks x width) outputs of `blocks` (from 1) for a (3, H, W) image."""
        height, width = image.shape[1:]
        cell = max(patch_pixels, math.sqrt(height * width / self.max_patches))
        size = [
            max(1, round(n / cell)) * p
            for n, p in zip((height, width), self.model.patch_embed.patch_size, strict=True)
        ]
        pixels = image.to(self.device)[None].float()
        pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        with autocast(self.device, self.precision):
            maps = self.model.forward_intermediates(
                (pixels - self.mean) / self.std,
                indices=sorted({block - 1 for block in blocks}),
                norm=True,
                stop_early=True,
                intermediates_only=True,
            )
        return torch.cat(maps, 1)[0].permute(1, 2, 0).float()
