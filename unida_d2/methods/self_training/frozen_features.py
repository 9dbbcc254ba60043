"""Features from a frozen vision transformer, which do not share the teacher's mistakes."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm
from torch import Tensor, nn

from ...modeling.backbones.timm_models import create_timm_model
from ...modeling.backbones.vit import quicken_attention
from ...modeling.precision import autocast
from ...utils.errors import UserError


class FrozenFeatures(nn.Module):
    """Only the projection is state. The transformer is loaded by name, and is in no checkpoint."""

    centre: Tensor  # (full width,)
    components: Tensor  # (full width, D)

    @configurable
    def __init__(
        self,
        *,
        model_name: str,
        blocks: Sequence[int],
        patch_pixels: int,
        max_patches: int,
        width: int,
        cache_bytes: int,
        precision: str,
        device: str,
    ) -> None:
        """`UDA.HMC.FROZEN` explains the arguments. `cache_bytes` is for this process alone."""
        super().__init__()
        self.blocks, self.patch_pixels, self.max_patches = blocks, patch_pixels, max_patches
        self.cache_bytes, self.precision = cache_bytes, precision
        key = "UDA.HMC.FROZEN"
        model = create_timm_model(f"{key}.MODEL", model_name, pretrained=True, num_classes=0)
        if not hasattr(model, "patch_embed") or not hasattr(model, "blocks"):
            raise UserError(f"{key}.MODEL: {model_name} is not a vision transformer")
        if not blocks or not set(blocks) <= set(range(1, len(model.blocks) + 1)):
            raise UserError(f"{key}.BLOCKS: this model has blocks 1 to {len(model.blocks)}")
        quicken_attention(model)
        self.unregistered = (model.eval().requires_grad_(False).to(device),)
        full_width = model.embed_dim * len(set(blocks))
        self.width = min(width, full_width)
        self.register_buffer("centre", torch.zeros(full_width))
        self.register_buffer("components", torch.eye(full_width, self.width))
        self.cache: dict[str, Tensor] = {}
        self.cached_bytes = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        keys = cfg.UDA.HMC.FROZEN
        return {
            "model_name": keys.MODEL,
            "blocks": keys.BLOCKS,
            "patch_pixels": keys.PATCH_PIXELS,
            "max_patches": keys.MAX_PATCHES,
            "width": keys.WIDTH,
            "cache_bytes": keys.CACHE_MB * 2**20 // comm.get_world_size(),
            "precision": cfg.UDA.PRECISION,
            "device": cfg.MODEL.DEVICE,
        }

    def fit(self, images: Iterable[Tensor]) -> None:
        """Choose the principal components that features are cut to."""
        vectors = torch.cat([self._extract(image).flatten(0, 1) for image in images])
        self.centre.copy_(vectors.mean(0))
        vectors -= self.centre
        self.components.copy_(
            torch.linalg.eigh((vectors.T @ vectors).double())[1][:, -self.width :]
        )
        self.cache, self.cached_bytes = {}, 0

    def forward(self, image: Tensor, key: str = "", keep: bool = False) -> Tensor:
        """Return (D, h, w) features of a (3, H, W) RGB image. `keep` caches them under `key`."""
        features = self.cache.get(key)
        if features is None:
            features = ((self._extract(image) - self.centre) @ self.components).half()
            # A full cache takes no more: when epochs cycle, evicting would only lower the hit rate.
            if keep and self.cached_bytes + features.nbytes <= self.cache_bytes:
                self.cache[key] = features.cpu()
                self.cached_bytes += features.nbytes
        return features.to(self.centre).permute(2, 0, 1)

    @torch.no_grad()
    def _extract(self, image: Tensor) -> Tensor:
        """Return (h, w, full width) features."""
        (model,), (height, width) = self.unregistered, image.shape[1:]
        cell = max(self.patch_pixels, math.sqrt(height * width / self.max_patches))
        size = [
            max(1, round(n / cell)) * p
            for n, p in zip((height, width), model.patch_embed.patch_size, strict=True)
        ]
        pixels = F.interpolate(
            image.to(self.centre)[None] / 255, size, mode="bilinear", antialias=True
        )
        mean, std = (
            pixels.new_tensor(model.pretrained_cfg[k]).view(3, 1, 1) for k in ("mean", "std")
        )
        with autocast(pixels.device, self.precision):
            maps = model.forward_intermediates(
                (pixels - mean) / std,
                indices=sorted({block - 1 for block in self.blocks}),
                norm=True,
                stop_early=True,
                intermediates_only=True,
            )
        return torch.cat(maps, 1)[0].permute(1, 2, 0).float()
