"""Scores a network on `DATASETS.TEST`, and reports the result."""

import copy
import json
import logging
import math
from collections import Counter
from pathlib import Path
from typing import Any

from detectron2.config import CfgNode
from detectron2.evaluation import inference_context
from detectron2.utils import comm
from tabulate import tabulate
from tqdm import tqdm

from .. import ranks
from ..data.catalog import labelled_records
from ..data.images import read_picture
from ..evaluation.evaluator import PanopticEvaluator
from ..evaluation.forgetting import format_score
from ..files import write_text
from ..modeling import Network
from .predictor import Predictor

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, dict[str, Any]]]  # test set -> task -> key


def score(cfg: CfgNode, network: Network, name: str) -> Results:
    """Results on the main process, in which "scored" says that they are those of `name`."""
    results: Results = {}
    given = cfg.UDA.TEST_DOMAINS or [None] * len(cfg.DATASETS.TEST)
    with inference_context(network):
        for dataset, domain in zip(cfg.DATASETS.TEST, given, strict=True):
            if scores := _score_set(cfg, Predictor(cfg, network), dataset, domain):
                results[dataset] = {**scores, "scored": {"model": name}}
    if results:
        logger.info("Scores of the %s:\n%s", name, _table(results))
    return results


def _score_set(
    cfg: CfgNode, predictor: Predictor, dataset: str, domain: str | None
) -> dict[str, dict[str, Any]] | None:
    """As a user's pictures would be treated; and with `domain`'s memory, if one is given."""
    records, domains = labelled_records(dataset), predictor.network.domains
    evaluator = PanopticEvaluator(dataset, classes=predictor.classes, protocol=cfg.UDA.PROTOCOL)
    told = copy.copy(evaluator) if domain else None
    evaluator.reset()
    chosen: Counter[str] = Counter()
    quiet = None if comm.is_main_process() else True
    for record in tqdm(ranks.own_part(records), f"scoring {dataset}", leave=False, disable=quiet):
        picture = read_picture(record["file_name"])
        image, size = predictor.image(picture), (picture.shape[0], picture.shape[1])
        choice = domains.choose(image)
        chosen[choice] += 1
        (label,) = predictor.run([image], [size], choice)
        evaluator.add(record, label)
        if told:
            if domains.memory(domain) is not domains.memory(choice):
                (label,) = predictor.run([image], [size], domain)
            told.add(record, label)
    scores, told_scores = evaluator.evaluate(), told and told.evaluate()
    chosen = sum(ranks.collect(chosen), Counter())
    if scores is None:
        return None
    own = {"own": domain or chosen.most_common(1)[0][0], "chosen": dict(chosen)}
    return {**scores, **{f"{k}_given": v for k, v in (told_scores or {}).items()}, "domains": own}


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
    write_text(path, json.dumps(plain, indent=1, allow_nan=False))


def _table(results: Results) -> str:
    shares, counts = ("PQ", "SQ", "RQ", "PQ_th", "PQ_st", "mIoU"), ("TP", "FP", "FN", "num_classes")
    rows = []
    for dataset, tasks in results.items():
        scores = tasks["panoptic_seg"] | tasks["sem_seg"]
        rows.append(
            [dataset, *(format_score(scores[k]) for k in shares), *(scores[k] for k in counts)]
        )
    return tabulate(rows, ["test set", *shares, *counts[:-1], "classes"], disable_numparse=True)
