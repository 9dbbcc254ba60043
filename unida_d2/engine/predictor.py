"""Runs a trained network on pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.config import CfgNode
from torch import Tensor

from ..data.augmentation import Views
from ..modeling import Network
from ..modeling.postprocess import detectron2_outputs
from ..structures import PanopticLabel, Size
from . import checkpoint, run_folder


class Predictor:
    """It keeps a memory's adapted weights, so make a new one after the network has trained on."""

    def __init__(self, cfg: CfgNode, network: Network, domain: str | None = None) -> None:
        """`domain` names the memory for all pictures. By default the model chooses for each."""
        self.network, self.views, self.classes = network, Views(cfg), network.classes
        self.domain = domain and network.domains.named(domain)
        self._adapted: dict[str | None, dict[str, Tensor]] = {}

    @classmethod
    def from_run(
        cls, run: str | Path, device: str | None = None, domain: str | None = None
    ) -> "Predictor":
        """From an `OUTPUT_DIR` or one checkpoint. It needs no dataset and downloads nothing."""
        file = run_folder.find(run)
        stored = checkpoint.read(file)
        cfg = checkpoint.stored_config(stored)
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        return cls(cfg, checkpoint.stored_network(file, stored, cfg).eval(), domain)

    def image(self, picture: np.ndarray) -> Tensor:
        """What the network is shown of an (H, W, 3) RGB picture."""
        return self.views.whole((picture.shape[0], picture.shape[1])).image(picture)

    def domain_of(self, image: Tensor) -> str | None:
        return self.domain or self.network.domain_of(image)

    @torch.no_grad()
    def run(
        self, images: Sequence[Tensor], sizes: Sequence[Size], domain: str | None
    ) -> list[PanopticLabel]:
        """One batch. Its images should have one size, since padding would change their results."""
        if domain not in self._adapted:
            self._adapted = {domain: self.network.adapted_weights(domain)}
        with self.network.recalling(domain, self._adapted[domain]) as memory:
            return list(map(self.network.visible, self.network.run(images, memory).predict(sizes)))

    def label(self, picture: np.ndarray) -> PanopticLabel:
        """The prediction for an (H, W, 3) RGB picture, at its size."""
        image = self.image(picture)
        return self.run([image], [(picture.shape[0], picture.shape[1])], self.domain_of(image))[0]

    def __call__(self, picture: np.ndarray) -> dict[str, Any]:
        """As Detectron2's `DefaultPredictor`: a BGR picture in, its standard outputs out."""
        return detectron2_outputs(self.label(picture[..., ::-1]), self.classes)
