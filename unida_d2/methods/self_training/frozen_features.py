"""Features of a frozen vision transformer: a second opinion that cannot drift with the student."""

import math
from collections.abc import Iterable

import torch
import torch.nn.functional as F
from detectron2.config import CfgNode
from torch import Tensor, nn

from ...modeling.backbones.timm_models import create_timm_model
from ...modeling.backbones.vit import quicken_attention
from ...modeling.network import autocast
from ...utils.errors import UserError


class FrozenFeatures(nn.Module):
    """Only the projection is state. The transformer is loaded by name, and is in no checkpoint."""

    centre: Tensor  # (full width,)
    components: Tensor  # (full width, D)

    def __init__(self, cfg: CfgNode) -> None:
        super().__init__()
        self.keys, self.precision = cfg.UDA.HMC.FROZEN, cfg.UDA.PRECISION
        model = create_timm_model(
            "UDA.HMC.FROZEN.MODEL", self.keys.MODEL, pretrained=True, num_classes=0
        )
        blocks = self.keys.BLOCKS
        if not hasattr(model, "patch_embed") or not hasattr(model, "blocks"):
            raise UserError(f"UDA.HMC.FROZEN.MODEL: {self.keys.MODEL} is not a vision transformer")
        if not blocks or not set(blocks) <= set(range(1, len(model.blocks) + 1)):
            raise UserError(
                f"UDA.HMC.FROZEN.BLOCKS: this model has blocks 1 to {len(model.blocks)}"
            )
        quicken_attention(model)
        self.unregistered = (model.eval().requires_grad_(False).to(cfg.MODEL.DEVICE),)
        full_width = model.embed_dim * len(set(blocks))
        self.width = min(self.keys.WIDTH, full_width)
        self.register_buffer("centre", torch.zeros(full_width))
        self.register_buffer("components", torch.eye(full_width, self.width))
        self.cache: dict[str, Tensor] = {}
        self.cached_bytes = 0

    def fit(self, images: Iterable[Tensor]) -> None:
        """Choose the principal components that features are cut to."""
        vectors = torch.cat([self._extract(image).flatten(0, 1) for image in images])
        self.centre.copy_(vectors.mean(0))
        vectors -= self.centre
        self.components.copy_(
            torch.linalg.eigh((vectors.T @ vectors).double())[1][:, -self.width :]
        )
        self.cache, self.cached_bytes = {}, 0

    def forward(self, image: Tensor, file: str | None = None) -> Tensor:
        """(D, h, w) for a (3, H, W) RGB image. With its `file` named, it is computed only once."""
        features = self.cache.get(file) if file else None
        if features is None:
            features = ((self._extract(image) - self.centre) @ self.components).half()
            # A full cache takes no more: when epochs cycle, evicting would only lower the hit rate.
            if file and self.cached_bytes + features.nbytes <= self.keys.CACHE_MB * 2**20:
                self.cache[file] = features.cpu()
                self.cached_bytes += features.nbytes
        return features.to(self.centre).permute(2, 0, 1)

    @torch.no_grad()
    def _extract(self, image: Tensor) -> Tensor:
        """(h, w, full width)"""
        (model,), (height, width) = self.unregistered, image.shape[1:]
        cell = max(self.keys.PATCH_PIXELS, math.sqrt(height * width / self.keys.MAX_PATCHES))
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
                indices=sorted({block - 1 for block in self.keys.BLOCKS}),
                norm=True,
                stop_early=True,
                intermediates_only=True,
            )
        return torch.cat(maps, 1)[0].permute(1, 2, 0).float()
