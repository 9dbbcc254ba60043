"""One feature vector for a whole picture, computed at a low resolution."""

import logging
import math

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..continual.domains import SOURCE
from ..data.loading.augmentation import View
from ..data.loading.tile_grid import TileGrid
from ..inference.predictor import Predictor
from ..methods.frozen_transformer import FrozenTransformer
from ..utils.errors import UserError

logger = logging.getLogger(__name__)
_SIDE = 160  # a picture is resized to about this many pixels, squared
_SHORTEST_SIDE, _LONGEST_SIDE = 32, 640
_PATCH_PIXELS = 14
_MAX_TILES = 4  # of one picture


class PictureFeatures:
    """The mean of the frozen transformer's features if the run uses it, or else the network's."""

    def __init__(self, cfg: CfgNode, predictor: Predictor) -> None:
        self.network, self.tile = predictor.network, predictor.tile
        self.blocks = cfg.UDA.HMC.FROZEN.BLOCKS
        self.transformer: FrozenTransformer | None = None
        if cfg.UDA.HMC.FEATURES == "frozen":
            try:
                self.transformer = FrozenTransformer(cfg)
            except UserError as problem:  # it may not be downloaded on this machine
                logger.warning("%s; pictures are compared by the model's own features", problem)

    def __call__(self, picture: np.ndarray) -> np.ndarray:
        """Return the (D,) features of an (H, W, 3) RGB picture. With tiles, a few stand for all."""
        windows = TileGrid(picture.shape[:2], self.tile).windows
        some = np.random.default_rng(0).permutation(len(windows))[:_MAX_TILES]
        vectors = [self._mean_features(_resized(picture[windows[n]])) for n in some]
        return torch.stack(vectors).mean(0).cpu().numpy()

    @torch.no_grad()
    def _mean_features(self, image: Tensor) -> Tensor:
        if self.transformer:
            return self.transformer(image, self.blocks, _PATCH_PIXELS).mean((0, 1))
        # Features from different memories could not be compared with each other.
        with self.network.use_domain(SOURCE) as memory:
            return self.network.run([image], memory).features()[0].float().mean((1, 2))


def _resized(picture: np.ndarray) -> Tensor:
    scale = _SIDE / math.sqrt(picture.shape[0] * picture.shape[1])
    height, width = (
        min(max(round(side * scale), _SHORTEST_SIDE), _LONGEST_SIDE) for side in picture.shape[:2]
    )
    return View.identity((height, width)).image(picture)
