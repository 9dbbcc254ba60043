"""Runs a trained network on pictures."""

from pathlib import Path
from typing import Any

import numpy as np
from detectron2.config import CfgNode

from ..data.augmentation import Views
from ..modeling import Network
from ..modeling.postprocess import detectron2_outputs
from ..structures import PanopticLabel
from . import checkpoint


class Predictor:
    def __init__(self, cfg: CfgNode, network: Network) -> None:
        self.network, self.views, self.classes = network, Views(cfg), network.classes

    @classmethod
    def from_run(cls, run: str | Path, device: str | None = None) -> "Predictor":
        """From an `OUTPUT_DIR` or one checkpoint. It needs no dataset and downloads nothing."""
        file = checkpoint.find(run)
        stored = checkpoint.read(file)
        cfg = checkpoint.stored_config(stored)
        cfg.MODEL.DEVICE = device or cfg.MODEL.DEVICE
        return cls(cfg, checkpoint.stored_network(file, stored, cfg).eval())

    def label(self, picture: np.ndarray) -> PanopticLabel:
        """The prediction for an (H, W, 3) RGB picture, at its size."""
        size = picture.shape[0], picture.shape[1]
        return self.network.predict(self.views.whole(size).image(picture), size)

    def __call__(self, picture: np.ndarray) -> dict[str, Any]:
        """As Detectron2's `DefaultPredictor`: a BGR picture in, its standard outputs out."""
        return detectron2_outputs(self.label(picture[..., ::-1]), self.classes)
