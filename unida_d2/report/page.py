"""Fills the report's template."""

import base64
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from ..evaluation import forgetting
from ..utils.files import write_text
from . import charts
from .runs import Run, read_run

FILE = "report.html"
_MARK = b'<meta name="generator" content="unida_d2">'
_HEALTH = {
    "pseudo_label_coverage": ("Coverage", "Share of target pixels that have a pseudo-label"),
    "health/agreement": ("Agreement", "Share of those on which the student agrees"),
    "health/classes": ("Classes", "How many classes the pseudo-labels of a step hold"),
    "health/model_coverage": ("Model: coverage", "Share of pixels labelled, on fixed pictures"),
    "health/model_variety": ("Model: variety", "Entropy of the classes on those pictures"),
    "health/changed_by_region": ("HMC: region", "Share of pixels that the stage changes"),
    "health/changed_by_superpixel": ("HMC: superpixel", "Share of pixels that the stage changes"),
    "health/changed_by_pixel": ("HMC: pixel", "Share of pixels that the stage changes"),
}
_SHARE = "class_share/"


def is_report(path: Path) -> bool:
    with path.open("rb") as file:
        return _MARK in file.read(400)


def write_report(folders: Sequence[Path], path: Path) -> None:
    names = [folder.resolve().name for folder in folders]
    names = names if len(set(names)) == len(names) else list(map(str, folders))
    runs = [read_run(folder, name) for folder, name in zip(folders, names, strict=True)]
    templates = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["score"] = forgetting.format_score
    templates.filters["base64"] = lambda data: base64.b64encode(data).decode()
    keys = sorted({key for run in runs for key in run.curves})
    training = {k: (k, "") for k in keys if k == "lr" or "loss" in k or k.endswith("_seg/PQ")}
    page = templates.get_template("template.html").render(
        runs=runs,
        scores=_scores(runs),
        restored=any(stage.adapted_file for run in runs for stage in run.estimates),
        training=_charts(runs, {"total_loss": ("total_loss", ""), **training}),
        health=_charts(runs, _HEALTH),
        shares=_class_shares(runs),
        forgetting=[(r, forgetting.tables(r.history)) for r in runs if len(r.history) > 2],
        charts=charts,
    )
    write_text(path, page)


def _charts(runs: list[Run], titles: dict[str, tuple[str, str]]) -> list[charts.Chart]:
    made = (
        charts.chart(*title, {number: run.curves.get(key, {}) for number, run in enumerate(runs)})
        for key, title in titles.items()
    )
    return list(filter(None, made))


def _scores(runs: list[Run]) -> dict[str, list[tuple[str, list[dict[str, Any]]]]]:
    """Return a table for each test set. A row is a title and each run's scores."""
    tables = {}
    for dataset in dict.fromkeys(name for run in runs for name in (*run.after, *run.before)):
        pairs = [[_flat(side.get(dataset, {})) for side in (r.before, r.after)] for r in runs]
        classes = (key[3:] for pair in pairs for side in pair for key in side if key[:3] == "PQ-")
        rows = [("All", "PQ", ""), ("Things", "PQ_th", None), ("Stuff", "PQ_st", None)]
        rows += [("mIoU", "mIoU", None), *((c, f"PQ-{c}", f"-{c}") for c in dict.fromkeys(classes))]
        tables[dataset] = [
            (title, [_cell(old, new, key, suffix) for old, new in pairs])
            for title, key, suffix in rows
        ]
    return tables


def _flat(tasks: dict[str, Any]) -> dict[str, Any]:
    return {**tasks.get("panoptic_seg", {}), **tasks.get("sem_seg", {})}


def _cell(
    before: dict[str, Any], after: dict[str, Any], key: str, suffix: str | None
) -> dict[str, Any]:
    old, new = before.get(key), after.get(key)
    counts = [(after or before).get(f"{kind}{suffix}", "") for kind in ("TP", "FP", "FN")]
    change = None if old is None or new is None else new - old
    return {"before": old, "after": new, "change": change, "counts": counts}


def _class_shares(runs: list[Run]) -> dict[str, list[tuple[float | None, float | None]]]:
    """Return each class's percentage of the pseudo-labels in each run's first and last tenth."""

    def ends(run: Run, name: str) -> tuple[float | None, float | None]:
        values = [100 * value for _, value in sorted(run.curves.get(_SHARE + name, {}).items())]
        if not values:
            return None, None
        tenth = max(1, len(values) // 10)
        return statistics.fmean(values[:tenth]), statistics.fmean(values[-tenth:])

    names = {key.removeprefix(_SHARE) for r in runs for key in r.curves if key.startswith(_SHARE)}
    table = {name: [ends(run, name) for run in runs] for name in sorted(names)}
    return dict(sorted(table.items(), key=lambda row: -(row[1][0][1] or 0)))
