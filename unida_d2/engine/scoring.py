"""Scores a network on `DATASETS.TEST`, and reports the result."""

import json
import logging
import math
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.data.samplers import InferenceSampler
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from tabulate import tabulate
from tqdm import tqdm

from ..data.catalog import labelled_records
from ..data.images import read_picture
from ..evaluation.evaluator import PanopticEvaluator, format_score
from ..modeling import Network
from .predictor import Predictor

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, dict[str, Any]]]  # test set -> task -> key


def score(cfg: CfgNode, network: Network, name: str) -> Results:
    """Results on the main process, in which "scored" says that they are those of `name`."""
    predictor = Predictor(cfg, network)
    results: Results = {}
    quiet = None if comm.is_main_process() else True
    with inference_context(network):
        for dataset in cfg.DATASETS.TEST:
            records = labelled_records(dataset)
            evaluator = PanopticEvaluator(
                dataset, classes=network.classes, protocol=cfg.UDA.PROTOCOL
            )
            for i in tqdm(
                InferenceSampler(len(records)), f"scoring {dataset}", leave=False, disable=quiet
            ):
                label = predictor.label(read_picture(records[i]["file_name"]))
                evaluator.add(records[i], label)
            if scores := evaluator.evaluate():
                results[dataset] = {**scores, "scored": {"model": name}}
    if results:
        logger.info("Scores of the %s:\n%s", name, _table(results))
    return results


def headline_scores(results: Results) -> dict[str, float]:
    """For metrics.json and TensorBoard: the scores that exist, without those per class."""
    return {
        f"{dataset}/{task}/{key}": value
        for dataset, tasks in results.items()
        for task in ("panoptic_seg", "sem_seg")
        for key, value in tasks[task].items()
        if "-" not in key and not math.isnan(value)
    }


def write_results(results: Results, path: Path) -> None:
    """JSON has no NaN, so a score that does not exist is null."""
    plain = {
        dataset: {
            task: {
                k: None if isinstance(v, float) and math.isnan(v) else v for k, v in scores.items()
            }
            for task, scores in tasks.items()
        }
        for dataset, tasks in results.items()
    }
    path.write_text(json.dumps(plain, indent=1, allow_nan=False))


def _table(results: Results) -> str:
    shares, counts = ("PQ", "SQ", "RQ", "PQ_th", "PQ_st", "mIoU"), ("TP", "FP", "FN", "num_classes")
    rows = []
    for dataset, tasks in results.items():
        scores = tasks["panoptic_seg"] | tasks["sem_seg"]
        rows.append(
            [dataset, *(format_score(scores[k]) for k in shares), *(scores[k] for k in counts)]
        )
    return tabulate(rows, ["test set", *shares, *counts[:-1], "classes"], disable_numparse=True)
