"""Runs a trained network on pictures."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor
from tqdm import tqdm

from ..checkpoint import run_folder
from ..checkpoint.contents import stored_config, stored_network
from ..continual.domains import SOURCE
from ..data.loading.augmentation import Views
from ..data.loading.tile_grid import TileGrid, check_tile
from ..modeling import Network
from ..modeling.postprocess import detectron2_outputs
from ..structures import PanopticLabel, Size
from ..utils.errors import UserError
from .tiles import TileJoiner

T = TypeVar("T")
_GPU_BATCH = 8
_BATCH_PIXELS = 2**25  # of the pictures in a batch, whose labels are all held at once
_MAX_MASK_BYTES = 2**33


class Predictor:
    """It may be shared among threads. It caches weights, so make a new one after more training."""

    def __init__(
        self, cfg: CfgNode, network: Network, domain: str | None = None, tile: int | None = None
    ) -> None:
        """`domain` names the memory for all pictures. By default the model chooses for each.

        Each `tile` x `tile` pixels of a picture are treated as one picture, and their labels are
        joined. 0 means no tiles, and the default is the run's `UDA.TILES.SIZE`.
        """
        check_tile("the tile size", tile or 0)
        self.network, self.views, self.classes = network, Views(cfg, 0), network.classes
        self._tile_views = Views(cfg, tile)
        self.tile, self._trained_on_tiles = self._tile_views.tile, cfg.UDA.TILES.SIZE > 0
        self.domain = domain and network.domains.named(domain)
        self._adapted: dict[str | None, dict[str, Tensor]] = {}

    @classmethod
    def from_run(
        cls,
        run: str | Path,
        device: str | None = None,
        domain: str | None = None,
        precision: str | None = None,
        tile: int | None = None,
    ) -> "Predictor":
        """Load an `OUTPUT_DIR` or one checkpoint. It needs no dataset and downloads nothing."""
        file, stored = run_folder.read_model(run)
        cfg = stored_config(stored)
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        cfg.UDA.PRECISION = precision or cfg.UDA.PRECISION
        return cls(cfg, stored_network(file, stored, cfg, domain).eval(), domain, tile)

    def image(self, picture: np.ndarray) -> Tensor:
        """Resize an (H, W, 3) RGB picture, without tiles, to the network's (3, H, W) input."""
        return self.views.whole((picture.shape[0], picture.shape[1])).image(picture)

    def domain_of(self, image: Tensor) -> str | None:
        return self.domain or self.network.domain_of(image)

    def domain_of_tiles(self, picture: np.ndarray) -> str | None:
        """Return the domain for all tiles of a picture, which is that of the middle one."""
        if self.domain or not self.network.domains.memories:
            return self.domain
        return self.domain_of(self._tile_views.whole(picture.shape[:2]).image(picture))

    @torch.no_grad()
    def run(
        self, images: Sequence[Tensor], sizes: Sequence[Size], domain: str | None
    ) -> list[PanopticLabel]:
        """Predict one batch. Its images should have one size, since padding changes results."""
        cache = self._adapted  # another thread may replace it
        if domain not in cache:
            self._adapted = cache = {domain: self.network.adapted_weights(domain)}
        with self.network.use_domain(domain, cache[domain]) as memory:
            return list(
                map(self.network.drop_background, self.network.run(images, memory).predict(sizes))
            )

    def run_tiles(
        self, picture: np.ndarray, domain: str | None, batch_size: int | None = None
    ) -> PanopticLabel:
        """Predict an (H, W, 3) RGB picture tile by tile."""
        grid = TileGrid(picture.shape[:2], self.tile)
        # Only a network that was trained on tiles has seen small pictures at a full tile's scale.
        view = (self._tile_views if self._trained_on_tiles else self.views).whole(grid.tile_size)
        if len(grid) == 1:
            return self.run([view.image(picture)], [grid.size], domain)[0]
        joiner = TileJoiner(grid, self.classes.isthing)
        windows = iter(tqdm(grid.windows, "tiles", leave=False, delay=2, disable=None))
        while batch := list(islice(windows, self._batch_size(batch_size, grid.tile_size))):
            images = [view.image(picture[window]) for window in batch]
            for label in self.run(images, [grid.tile_size] * len(batch), domain):
                joiner.add(label)
        return joiner.label()

    def _batch_size(self, wanted: int | None, size: Size) -> int:
        wanted = wanted or (1 if self.network.device.type == "cpu" else _GPU_BATCH)
        return max(1, min(wanted, _BATCH_PIXELS // (size[0] * size[1])))

    def stream(
        self, pictures: Iterable[tuple[T, np.ndarray]], batch_size: int | None = None
    ) -> Iterator[tuple[T, PanopticLabel, str | None]]:
        """Yield the key, the label and the domain used for each key and RGB picture, in order.

        Neighbours of one size and domain share a batch, or else the tiles of one picture. A CPU
        gains nothing from that.
        """
        if self.tile:
            for key, picture in pictures:
                domain = self.domain_of_tiles(picture)
                yield key, self.run_tiles(picture, domain, batch_size), domain
            return
        shown = ((key, self.image(picture), picture.shape[:2]) for key, picture in pictures)
        for (size, domain), group in groupby(shown, lambda x: (x[2], self.domain_of(x[1]))):
            while batch := list(islice(group, self._batch_size(batch_size, size))):
                keys, images, sizes = zip(*batch, strict=True)
                for key, label in zip(keys, self.run(images, sizes, domain), strict=True):
                    yield key, label, domain

    def label(self, picture: np.ndarray) -> PanopticLabel:
        """Return the prediction for an (H, W, 3) RGB picture, at its size."""
        if picture.ndim != 3 or picture.shape[2] != 3 or picture.dtype != np.uint8:
            raise UserError(f"expected (H, W, 3) bytes, not {picture.shape} of {picture.dtype}")
        return next(self.stream([(None, picture)], 1))[1]

    def without_memory(self, picture: np.ndarray) -> PanopticLabel:
        if self.tile:
            return self.run_tiles(picture, SOURCE)
        return self.network.predict(self.image(picture), picture.shape[:2], SOURCE)

    def __call__(self, picture: np.ndarray) -> dict[str, Any]:
        """As Detectron2's `DefaultPredictor`: a BGR picture in, its standard outputs out."""
        if picture is None:
            raise UserError("the picture is None, which is how cv2.imread says that it failed")
        label = self.label(picture[..., ::-1])
        check_mask_size(label, "use Predictor.label, which returns one map of ids")
        return detectron2_outputs(label, self.classes)


def check_mask_size(label: PanopticLabel, advice: str) -> None:
    """Refuse to make Detectron2's full-size mask for each segment, if they would fill memory."""
    if len(label) * label.ids.numel() > _MAX_MASK_BYTES:
        raise UserError(
            f"{len(label)} masks of {label.size[1]}x{label.size[0]} pixels would take more than "
            f"{_MAX_MASK_BYTES // 2**30} GB: {advice}"
        )
