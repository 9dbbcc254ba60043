"""Features from a frozen vision transformer, which do not share the teacher's mistakes."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from detectron2.config import CfgNode, configurable
from detectron2.utils import comm
from torch import Tensor, nn

from ...utils.errors import UserError
from ..frozen_transformer import KEY, FrozenTransformer


class FrozenFeatures(nn.Module):
    """Only the projection is state."""

    centre: Tensor  # (full width,)
    components: Tensor  # (full width, D)

    @configurable
    def __init__(
        self,
        *,
        transformer: FrozenTransformer,
        blocks: Sequence[int],
        patch_pixels: int,
        width: int,
        cache_bytes: int,
    ) -> None:
        """`UDA.HMC.FROZEN` explains the arguments. `cache_bytes` is for this process alone."""
        super().__init__()
        self.transformer, self.blocks, self.patch_pixels = transformer, blocks, patch_pixels
        self.cache_bytes = cache_bytes
        if not blocks or not set(blocks) <= set(range(1, transformer.depth + 1)):
            raise UserError(f"{KEY}.BLOCKS: this model has blocks 1 to {transformer.depth}")
        full_width = transformer.width * len(set(blocks))
        self.width = min(width, full_width)
        self.register_buffer("centre", torch.zeros(full_width))
        self.register_buffer("components", torch.eye(full_width, self.width))
        self.cache: dict[str, Tensor] = {}
        self.cached_bytes = 0

    @classmethod
    def from_config(cls, cfg: CfgNode) -> dict[str, Any]:
        keys = cfg.UDA.HMC.FROZEN
        return {
            "transformer": FrozenTransformer(cfg),
            "blocks": keys.BLOCKS,
            "patch_pixels": keys.PATCH_PIXELS,
            "width": keys.WIDTH,
            "cache_bytes": keys.CACHE_MB * 2**20 // comm.get_world_size(),
        }

    def fit(self, images: Iterable[Tensor]) -> None:
        """Choose the principal components that features are cut to."""
        vectors = torch.cat([self._extract(image).flatten(0, 1) for image in images])
        self.centre.copy_(vectors.mean(0))
        vectors -= self.centre
        self.components.copy_(
            torch.linalg.eigh((vectors.T @ vectors).double())[1][:, -self.width :]
        )
        self.clear_cache()

    def clear_cache(self) -> None:
        self.cache, self.cached_bytes = {}, 0

    @property
    def settings(self) -> str:
        """What statistics of these features are valid for."""
        transformer = self.transformer
        return str([transformer.name, sorted(set(self.blocks)), self.patch_pixels, self.width])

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

    def _extract(self, image: Tensor) -> Tensor:
        return self.transformer(image, self.blocks, self.patch_pixels).to(self.centre)
