"""Estimates the PQ of a saved model."""

from collections.abc import Sequence
from pathlib import Path

from ..checkpoint import run_folder
from ..checkpoint.contents import stored_config, stored_network
from ..evaluation.estimate import Estimate
from .calibration import store_beside, stored_calibrations
from .estimator import Estimator


def load_estimator(run: str | Path) -> tuple[str, Estimator]:
    """Return the checkpoint file of a RUN, and an estimator for its model."""
    file, stored = run_folder.read_model(run)
    cfg = stored_config(stored)
    network = stored_network(file, stored, cfg).eval()
    cfg.UDA.CLASSES = network.classes.to_coco()
    return file, Estimator(cfg, network, stored_calibrations(file, stored))


def estimate_run(run: str | Path, files: Sequence[str]) -> Estimate:
    """Estimate a RUN's PQ on pictures. A new calibration is stored beside its checkpoint."""
    file, estimator = load_estimator(run)
    known = len(estimator.calibrations)
    estimate = estimator.estimate(files)
    for calibration in estimator.calibrations[known:]:
        store_beside(file, calibration)
    return estimate
