"""Runs a trained network on pictures."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..checkpoint import run_folder
from ..checkpoint.contents import stored_config, stored_network
from ..continual.domains import SOURCE
from ..data.loading.augmentation import Views
from ..modeling import Network
from ..modeling.postprocess import detectron2_outputs
from ..structures import PanopticLabel, Size
from ..utils.errors import UserError

T = TypeVar("T")
_GPU_BATCH = 8
_BATCH_PIXELS = 2**25  # of the pictures in a batch, whose labels are all held at once


class Predictor:
    """It may be shared among threads. It caches weights, so make a new one after more training."""

    def __init__(self, cfg: CfgNode, network: Network, domain: str | None = None) -> None:
        """`domain` names the memory for all pictures. By default the model chooses for each."""
        self.network, self.views, self.classes = network, Views(cfg), network.classes
        self.domain = domain and network.domains.named(domain)
        self._adapted: dict[str | None, dict[str, Tensor]] = {}

    @classmethod
    def from_run(
        cls,
        run: str | Path,
        device: str | None = None,
        domain: str | None = None,
        precision: str | None = None,
    ) -> "Predictor":
        """Load an `OUTPUT_DIR` or one checkpoint. It needs no dataset and downloads nothing."""
        file, stored = run_folder.read_model(run)
        cfg = stored_config(stored)
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        cfg.UDA.PRECISION = precision or cfg.UDA.PRECISION
        return cls(cfg, stored_network(file, stored, cfg, domain).eval(), domain)

    def image(self, picture: np.ndarray) -> Tensor:
        """Resize an (H, W, 3) RGB picture to the network's (3, H, W) input."""
        return self.views.whole((picture.shape[0], picture.shape[1])).image(picture)

    def domain_of(self, image: Tensor) -> str | None:
        return self.domain or self.network.domain_of(image)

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

    def stream(
        self, pictures: Iterable[tuple[T, np.ndarray]], batch_size: int | None = None
    ) -> Iterator[tuple[T, PanopticLabel, str | None]]:
        """Yield the key, the label and the domain used for each key and RGB picture, in order.

        Neighbours of one size and domain share a batch. A CPU gains nothing from that.
        """
        batch_size = batch_size or (1 if self.network.device.type == "cpu" else _GPU_BATCH)
        shown = ((key, self.image(picture), picture.shape[:2]) for key, picture in pictures)
        for (size, domain), group in groupby(shown, lambda x: (x[2], self.domain_of(x[1]))):
            count = max(1, min(batch_size, _BATCH_PIXELS // (size[0] * size[1])))
            while batch := list(islice(group, count)):
                keys, images, sizes = zip(*batch, strict=True)
                for key, label in zip(keys, self.run(images, sizes, domain), strict=True):
                    yield key, label, domain

    def label(self, picture: np.ndarray) -> PanopticLabel:
        """Return the prediction for an (H, W, 3) RGB picture, at its size."""
        if picture.ndim != 3 or picture.shape[2] != 3 or picture.dtype != np.uint8:
            raise UserError(f"expected (H, W, 3) bytes, not {picture.shape} of {picture.dtype}")
        return next(self.stream([(None, picture)], 1))[1]

    def without_memory(self, picture: np.ndarray) -> PanopticLabel:
        return self.network.predict(self.image(picture), picture.shape[:2], SOURCE)

    def __call__(self, picture: np.ndarray) -> dict[str, Any]:
        """As Detectron2's `DefaultPredictor`: a BGR picture in, its standard outputs out."""
        if picture is None:
            raise UserError("the picture is None, which is how cv2.imread says that it failed")
        return detectron2_outputs(self.label(picture[..., ::-1]), self.classes)
