"""Scores as a table, as scalars to log, and as JSON."""

import json
import math
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..utils.files import write_text
from .forgetting import format_score

Results = dict[str, dict[str, Any]]  # test set -> task -> key
_SHARES, _COUNTS = ("PQ", "SQ", "RQ", "PQ_th", "PQ_st", "mIoU"), ("TP", "FP", "FN", "num_classes")


def logged_scores(results: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """Flatten the scores for metrics.json and TensorBoard, without those per class."""
    scores: dict[str, float] = {}
    for key, value in results.items():
        if isinstance(value, Mapping) and key != "domains":
            scores |= logged_scores(value, f"{prefix}{key}/")
        elif isinstance(value, Real) and "-" not in key and not math.isnan(value):
            scores[prefix + key] = float(value)
    return scores


def write_results(results: Results, path: Path) -> None:
    write_text(path, json.dumps(_for_json(results), indent=1, allow_nan=False))


def _for_json(value: Any) -> Any:
    """JSON has no NaN, so a score that does not exist is null."""
    if isinstance(value, Mapping):
        return {str(key): _for_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # from NumPy or torch
        value = value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_for_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def results_table(results: Results) -> str:
    """Return a row per test set. The scores of other evaluators follow as lines."""
    rows, others = [], []
    for dataset, tasks in results.items():
        if scores := {**tasks.get("panoptic_seg", {}), **tasks.get("sem_seg", {})}:
            shares = (format_score(scores.get(key)) for key in _SHARES)
            rows.append([dataset, *shares, *(scores.get(key, "") for key in _COUNTS)])
        rest = {k: v for k, v in tasks.items() if not k.startswith(("panoptic_seg", "sem_seg"))}
        others += [f"{dataset}: {key} {value:.4g}" for key, value in logged_scores(rest).items()]
    titles = ["test set", *_SHARES, *_COUNTS[:-1], "classes"]
    return "\n".join([tabulate(rows, titles, disable_numparse=True)] * bool(rows) + others)
