"""Each stage's scores on each domain, and how much of them is lost by the end."""

import json
import logging
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ..utils.files import write_text

logger = logging.getLogger(__name__)

FILE = "results_stages.json"
# With "_given", each picture used the memory of its test set's domain, not the model's choice.
METRICS = {
    "PQ": "panoptic_seg",
    "mIoU": "sem_seg",
    "PQ_given": "panoptic_seg_given",
    "mIoU_given": "sem_seg_given",
}
# A row per stage: its "stage" name, "scores" per test set, and whether a later run "continued" it.
History = list[dict[str, Any]]
Table = dict[str, dict[str, float | None]]  # row -> test set -> value


def format_score(value: float | None) -> str:
    return "n/a" if value is None or math.isnan(value) else f"{value:.1f}"


def stage_row(stage: str, results: dict[str, Any], digests: Mapping[str, str]) -> dict[str, Any]:
    """Return a row of the history. `digests` identify the test sets by their contents."""
    scores: dict[str, Any] = {}
    for dataset, tasks in results.items():
        found = {m: tasks.get(t, {}).get(m.removesuffix("_given")) for m, t in METRICS.items()}
        scores[dataset] = {
            **{m: None if math.isnan(v) else float(v) for m, v in found.items() if v is not None},
            "domain": tasks["domains"].get("own"),
            "digest": digests.get(dataset),
        }
    return {"stage": stage, "scores": scores}


def match_test_sets(history: History, digests: Mapping[str, str]) -> History:
    """Rename the test sets in `history` after the present ones that have the same contents.

    An earlier set that only shares a name with a present one is kept apart from it.
    """
    names = {digest: name for name, digest in digests.items()}

    def present_name(name: str, digest: str | None) -> str:
        if digest is None or digests.get(name) == digest:
            return name
        return names.get(digest, f"{name} ({digest[:6]})" if name in digests else name)

    return [
        {**row, "scores": {present_name(k, v.get("digest")): v for k, v in row["scores"].items()}}
        for row in history
    ]


def _value(row: dict[str, Any], dataset: str, metric: str) -> float | None:
    """Return a score. A model without memories has no "_given" one, so the plain one serves."""
    scores = row["scores"].get(dataset, {})
    value: float | None = scores.get(metric, scores.get(metric.removesuffix("_given")))
    return value


def _latest(history: History) -> dict[str, dict[str, Any]]:
    """Return each test set's entry in the last row that has it."""
    return {dataset: scores for row in history for dataset, scores in row["scores"].items()}


def forgetting(history: History, metric: str) -> dict[str, float | None]:
    """Return each test set's last score minus its score after its own domain's stage.

    If the set had another target when an earlier run ended, the higher of the two scores counts,
    so that a change of its domain cannot hide a loss.
    """
    change: dict[str, float | None] = {}
    ends = [row["scores"] for row in history if row.get("continued")]
    for dataset, last in _latest(history).items():
        earlier = {scores[dataset]["domain"] for scores in ends if dataset in scores} - {"source"}
        own = (row for row in history if row["stage"] in {last["domain"], *earlier})
        scores = {row["stage"]: _value(row, dataset, metric) for row in own}
        before = max((x for x in scores.values() if x is not None), default=None)
        after = _value(history[-1], dataset, metric)
        change[dataset] = None if before is None or after is None else after - before
    return change


def tables(history: History) -> dict[str, Table]:
    """Return a table for each metric that was scored: a row per stage, and one of forgetting."""
    found: dict[str, Table] = {}
    datasets = _latest(history)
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
        titles = [f"{metric} after", *_latest(history)]
        logger.info("%s", tabulate(rows, titles, disable_numparse=True))
