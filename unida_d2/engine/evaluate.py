"""Scores a trained model without training: `--eval-only`."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from detectron2.config import CfgNode
from detectron2.utils import comm

from ..checkpoint import run_folder
from ..checkpoint.claim import LOCK, holds_results
from ..checkpoint.weights import load_weights, read_weights, weight_classes
from ..config.load import keys_left_out
from ..config.values import editable_copy
from ..evaluation.forgetting import match_test_sets
from ..evaluation.results import Results, write_results
from ..modeling import as_network
from ..utils.errors import UserError
from .identity import labelled_digest
from .preflight import check_data, check_keys
from .resolve import SCORING_KEYS, output_dir, resolve_model
from .scoring import score, verify
from .trainer import Trainer

logger = logging.getLogger(__name__)


def evaluate(
    cfg: CfgNode,
    resume: bool = False,
    log_to: Callable[[Path], AbstractContextManager[object]] = nullcontext,
) -> Results:
    """Score `MODEL.WEIGHTS`, or `OUTPUT_DIR`'s own model if there are none or with `resume`."""
    folder, cfg = Path(output_dir(cfg)), editable_copy(cfg)
    if not cfg.DATASETS.TEST:
        raise UserError("DATASETS.TEST is empty: name a labelled dataset to score")
    has_model = bool(run_folder.checkpoints(folder))
    left_out = "MODEL.WEIGHTS" in keys_left_out(cfg)  # as a recipe's ImageNet weights are
    run = str(folder) if has_model and (resume or left_out) else cfg.MODEL.WEIGHTS or str(folder)
    # A run's results.json stays the record of its own training.
    path = folder / (
        "results_eval.json" if has_model or (folder / LOCK).exists() else "results.json"
    )
    if path.exists() and not holds_results(path):
        raise UserError(f"{path} would be replaced, and no run wrote it: set another OUTPUT_DIR")

    weights = read_weights(run)
    cfg.MODEL.WEIGHTS = file = run_folder.find(run)
    if weight_classes(weights):  # else the classes are taken to be the source's
        cfg.DATASETS.TRAIN = ()
    cfg = resolve_model(cfg, weights, SCORING_KEYS)
    network = as_network(Trainer.build_model(cfg), cfg)
    if untrained := load_weights(file, network, weights):
        raise UserError(f"{file}: it cannot be scored, having no weights for {untrained[0]}")
    check_keys(cfg, network)
    check_data(cfg, [Trainer.build_evaluator(cfg, x) for x in cfg.DATASETS.TEST], training=False)
    digests = {name: labelled_digest(name) for name in cfg.DATASETS.TEST}
    history = match_test_sets(weights.get("history", []), digests)
    folder.mkdir(parents=True, exist_ok=True)
    with log_to(folder / "log.txt"):
        name = f"{weights.get('model_name', 'model')} in {file}"
        results = score(Trainer.test, cfg, network, name, history)
        if comm.is_main_process():
            write_results(results, path)
            logger.info("The results are in %s", path)
    verify(cfg, results)
    return results
