"""Each stage's scores on each domain, and how much of them is lost by the end."""

import json
import logging
import math
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..utils.files import write_text

logger = logging.getLogger(__name__)

FILE = "results_stages.json"
# With "_given", each picture had its test set's memory and not the one that the model chose.
METRICS = {
    "PQ": "panoptic_seg",
    "mIoU": "sem_seg",
    "PQ_given": "panoptic_seg_given",
    "mIoU_given": "sem_seg_given",
}
History = list[dict[str, Any]]  # per stage: its "stage" name, and "scores" per test set
Table = dict[str, dict[str, float | None]]  # row -> test set -> value


def format_score(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else f"{value:.1f}"


def stage_row(stage: str, results: dict[str, Any]) -> dict[str, Any]:
    scores = {}
    for dataset, tasks in results.items():
        values = {m: tasks[t][m.removesuffix("_given")] for m, t in METRICS.items() if t in tasks}
        scores[dataset] = {m: None if math.isnan(v) else v for m, v in values.items()}
        scores[dataset]["domain"] = tasks["domains"]["own"]
    return {"stage": stage, "scores": scores}


def _value(row: dict[str, Any], dataset: str, metric: str) -> float | None:
    """Before there is any memory, it makes no difference whether the domain is given."""
    scores = row["scores"].get(dataset, {})
    value: float | None = scores.get(metric, scores.get(metric.removesuffix("_given")))
    return value


def forgetting(history: History, metric: str) -> dict[str, float | None]:
    """Per test set: the last score, less the score after its own domain's stage. ETM's sign."""
    change: dict[str, float | None] = {}
    for dataset, last in history[-1]["scores"].items():
        own = [row for row in history if row["stage"] == last["domain"]]
        before = _value(own[-1], dataset, metric) if own else None
        after = _value(history[-1], dataset, metric)
        change[dataset] = None if before is None or after is None else after - before
    return change


def tables(history: History) -> dict[str, Table]:
    """Per metric that was scored: a row per stage, and one of forgetting."""
    found: dict[str, Table] = {}
    datasets = history[-1]["scores"]
    for metric in (m for m in METRICS if any(m in scores for scores in datasets.values())):
        found[metric] = {
            f"{number}. {row['stage']}": {d: _value(row, d, metric) for d in datasets}
            for number, row in enumerate(history)
        } | {"forgetting": forgetting(history, metric)}
    return found


def write_history(history: History, folder: Path) -> None:
    lost = {metric: table["forgetting"] for metric, table in tables(history).items()}
    write_text(folder / FILE, json.dumps({"stages": history, "forgetting": lost}, indent=1))
    for metric, table in tables(history).items() if len(history) > 2 else ():
        rows = [[name, *map(format_score, row.values())] for name, row in table.items()]
        titles = [f"{metric} after", *history[-1]["scores"]]
        logger.info("%s", tabulate(rows, titles, disable_numparse=True))
