"""What a checkpoint keeps of the source, so that its model can adapt without that data.

These are means and covariances over many pictures: of the router's colour and edge features, and
of HMC's frozen features by class. They depend on no trained weight, so they stay true.
"""

import logging
from typing import Any

from detectron2.config import CfgNode

from ..checkpoint.migrate import Checkpoint
from ..checkpoint.weights import order_for_weights
from ..config.values import editable_copy
from ..continual.router import Router
from ..data.loading.samples import SOURCE
from ..data.loading.stages import Stage
from ..methods.self_training import SelfTraining
from ..methods.self_training.calibrator import Calibrator
from ..modeling import Network
from ..structures import Classes
from ..utils.errors import UserError
from .adaptation_model import method_classes

logger = logging.getLogger(__name__)

FEWEST_STEPS = 30  # a shorter run is a trial, which measuring would hold up
_STEPS_PER_IMAGE = 4  # so that measuring stays a small part of a short run


def inherited_statistics(cfg: CfgNode, start: Checkpoint | None, source: str) -> dict[str, Any]:
    """Return those of the checkpoint `start`, unless the run has other classes or another source.

    `source` is the digest of `DATASETS.TRAIN`.
    """
    stored: dict[str, Any] = (start or {}).get("source_statistics", {})
    if not (start and stored) or not order_for_weights(Classes.from_coco(cfg.UDA.CLASSES), start):
        return {}
    return stored if stored["source"] == source or not cfg.DATASETS.TRAIN else {}


def measure_source(cfg: CfgNode, network: Network, stage: Stage, source: str) -> dict[str, Any]:
    """Return the statistics of the stage's source stream. Every rank must call it."""
    if SOURCE not in stage.streams or cfg.SOLVER.MAX_ITER < FEWEST_STEPS:
        return {}
    stream, router = stage.streams[SOURCE], Router()
    router.learn(0, (x.image for x in stream.uncropped(cfg.UDA.MEMORY.ROUTER_IMAGES)))
    statistics = {"source": source, "router": router.state_dict()}
    if not _may_use_centroids(cfg):
        return statistics
    cfg = editable_copy(cfg)
    keys = cfg.UDA.HMC
    keys.CENTROID_IMAGES = min(keys.CENTROID_IMAGES, cfg.SOLVER.MAX_ITER // _STEPS_PER_IMAGE)
    try:
        calibrator = Calibrator(cfg, network).to(network.device)
    except UserError as problem:  # a run on the source alone must not need that download
        logger.warning("The checkpoint will have no class statistics: %s", problem)
        return statistics
    return statistics | {"centroids": calibrator.measure_source(stream)}


def _may_use_centroids(cfg: CfgNode) -> bool:
    """A run without a target has not shown yet which methods its model will meet."""
    uda, methods = cfg.UDA, method_classes(cfg).values()
    wanted = not uda.TARGETS or any(issubclass(x, SelfTraining) for x in methods)
    return bool(wanted and uda.HMC.STAGES and uda.HMC.FEATURES == "frozen")
