"""Train and score on the benchmarks. Stopped runs resume, and finished ones are not repeated."""

import argparse
import json
import sys
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import machine
from benchmarks.runner import Runner
from benchmarks.tables.common import Table
from benchmarks.tables.continual import continual, semantic
from benchmarks.tables.detr import detr
from benchmarks.tables.few_labels import few_labels
from benchmarks.tables.shifts import SHIFTS, shifts, steps
from benchmarks.tables.single import best, methods, parts, single, stages

TABLES: dict[str, Callable[[Runner], Table]] = {
    "shifts": shifts,
    "steps": steps,
    "few_labels": few_labels,
    "single": single,
    "best": best,
    "methods": methods,
    "parts": parts,
    "stages": stages,
    "panoptic_fpn": lambda run: single(run, "panoptic_fpn_"),
    "continual": continual,
    "semantic": semantic,
    "detr": detr,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--table", choices=TABLES, default="single")
    parser.add_argument(
        "--detr", dest="table", action="store_const", const="detr", help="that table"
    )
    parser.add_argument("--output", type=Path, default=Path("output/accuracy"))
    parser.add_argument("--jobs", type=int, default=2, help="runs at once; they share the cores")
    parser.add_argument("--seeds", type=int, default=1, help="for `shifts` and `best`")
    which = "for `shifts`, `steps` and `few_labels`"
    parser.add_argument(
        "--recipe", choices=("small", "resnet18", "base"), default="small", help=which
    )
    parser.add_argument("--shift", choices=SHIFTS, action="append", help=f"{which}; default: all")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config values for every run")
    args = parser.parse_args()
    run = Runner(
        args.output, args.opts, args.jobs, args.seeds, args.recipe, args.shift or [*SHIFTS]
    )
    table = TABLES[args.table](run)
    metric = {"semantic": "mIoU", "shifts": "score", "steps": "score"}.get(args.table, "PQ")
    print(
        tabulate([{metric: t, **row} for t, row in table.items()], "keys", "github", floatfmt=".1f")
    )
    print(machine.describe())
    if args.json:
        args.json.write_text(json.dumps({"machine": machine.describe(), metric: table}, indent=1))


if __name__ == "__main__":
    main()
