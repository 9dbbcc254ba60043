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

from ..continual.domains import SOURCE
from ..data.catalog import labelled_records
from ..data.io.images import read_picture
from ..evaluation.evaluator import PanopticEvaluator
from ..evaluation.forgetting import format_score
from ..inference.predictor import Predictor
from ..modeling import Network
from ..utils import distributed
from ..utils.errors import log_once
from ..utils.files import write_text

logger = logging.getLogger(__name__)

Results = dict[str, dict[str, dict[str, Any]]]  # test set -> task -> key


def score(cfg: CfgNode, network: Network, name: str) -> Results:
    """Results on the main process, in which "scored" says that they are those of `name`."""
    results: Results = {}
    with inference_context(network):
        predictor = Predictor(cfg, network)
        for dataset in cfg.DATASETS.TEST:
            if scores := _score_set(cfg, predictor, dataset):
                results[dataset] = {**scores, "scored": {"model": name}}
    if results:
        logger.info("Scores of the %s:\n%s", name, _table(results))
    return results


def _score_set(
    cfg: CfgNode, predictor: Predictor, dataset: str
) -> dict[str, dict[str, Any]] | None:
    """With the memory that the model chooses; and, if it has any, with the set's own too."""
    records, domains = distributed.shard(labelled_records(dataset)), predictor.network.domains
    evaluator = PanopticEvaluator(dataset, classes=predictor.classes, protocol=cfg.UDA.PROTOCOL)
    choices = [SOURCE] * len(records)
    if domains.names:
        choices = [domains.choose(predictor.image(read_picture(r["file_name"]))) for r in records]
    chosen = sum(comm.all_gather(Counter(choices)), Counter[str]())
    own = _stated_domain(cfg, dataset, domains.names) or max(sorted(chosen), key=chosen.__getitem__)
    told = copy.copy(evaluator)
    evaluator.reset()  # each now has a tally of its own
    quiet = None if comm.is_main_process() else True
    shown = tqdm(records, f"scoring {dataset}", leave=False, disable=quiet)
    for record, choice in zip(shown, choices, strict=True):
        picture = read_picture(record["file_name"])
        given = [predictor.image(picture)], [(picture.shape[0], picture.shape[1])]
        (label,) = predictor.run(*given, choice)
        evaluator.add(record, label)
        if domains.memories:
            same = domains.memory(own) is domains.memory(choice)
            told.add(record, label if same else predictor.run(*given, own)[0])
    scores, told_scores = evaluator.evaluate(), told.evaluate() if domains.memories else None
    if scores is None:
        return None
    scores |= {f"{task}_given": values for task, values in (told_scores or {}).items()}
    return {**scores, "domains": {"own": own, "chosen": dict(chosen)}}


def _stated_domain(cfg: CfgNode, dataset: str, known: list[str]) -> str | None:
    domain = {str(name): str(domain) for name, domain in cfg.UDA.TEST_DOMAINS}.get(dataset)
    if domain and domain not in (SOURCE, *known, *cfg.UDA.TARGETS):
        log_once(f"UDA.TEST_DOMAINS: {domain} is no domain of this run; ignored", logging.WARNING)
        return None
    return domain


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
