"""Compares `unida-d2 estimate` with the true PQ, on pairs of a model and a labelled set.

Each `--runs ... --sets ...` is one benchmark, in which every run meets every set. The sets must
have the runs' classes. The truth is measured on the pictures that the estimate looks at.
"""

import argparse
import json
import statistics
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from pathlib import Path

from tabulate import tabulate
from torch import Tensor

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.machine import describe
from unida_d2 import register_all
from unida_d2.data.source import training_records
from unida_d2.estimation.estimator import MAX_PICTURES, SourceScores, to_estimate
from unida_d2.estimation.formula import Exponents, fit_formula
from unida_d2.estimation.pictures import read_pictures
from unida_d2.estimation.runs import load_estimator
from unida_d2.estimation.signals import Signals, measure, true_quality
from unida_d2.evaluation.estimate import Estimate, compare

GRID = [Exponents(*x) for x in product((0, 0.5, 1, 1.5), (0, 1, 2), (0, 0.5, 1)) if any(x[:2])]
DIFFERENCE = 2  # in true PQ, from which the better of two runs should be named


@dataclass(frozen=True)
class Pair:
    benchmark: int
    run: str
    dataset: str
    names: list[str]
    source: SourceScores
    signals: Signals
    truths: Tensor  # each class's PQ, from 0 to 1
    mean_score: float

    @property
    def truth(self) -> float:
        return 100 * float(self.truths.nanmean())

    def estimate(self, exponents: Exponents) -> Estimate:
        formula = fit_formula(self.source.groups, self.source.truths, exponents)
        return to_estimate(self.signals, formula, self.source.frequencies, self.names)


def measure_run(benchmark: int, run: str, sets: Sequence[str], count: int) -> list[Pair]:
    _, estimator = load_estimator(run)
    classes, pairs = estimator.classes, []
    sources: dict[str | None, SourceScores] = {}
    for name in sets:
        records = training_records(estimator.cfg, "--sets", [name])
        pictures = list(read_pictures(estimator.reader, records, count))
        if (domain := estimator.usual_domain(pictures)) not in sources:
            sources[domain] = estimator.score_source(domain)
        seen, source = list(estimator.observe(pictures, name)), sources[domain]
        labels = [(x.truth, y.label) for x, y in zip(pictures, seen, strict=True) if x.truth]
        scores = [score for x in seen for score in x.label.scores().tolist()]
        signals = measure(seen, len(classes), source.classifier)
        truths, score = true_quality(labels, len(classes)), statistics.fmean(scores or [0])
        pairs.append(Pair(benchmark, run, name, classes.names, source, signals, truths, score))
    return pairs


def summary(pairs: Sequence[Pair], estimator: Callable[[Pair], Estimate]) -> dict[str, float]:
    """Count errors over the pairs that have an estimate."""
    told = [(pair, x) for pair in pairs if (x := estimator(pair)).pq is not None]
    duels = [
        (a[1], b[1]) if a[0].truth < b[0].truth else (b[1], a[1])
        for a, b in combinations(told, 2)
        if (a[0].benchmark, a[0].dataset) == (b[0].benchmark, b[0].dataset)
        and abs(a[0].truth - b[0].truth) >= DIFFERENCE
    ]
    errors = [abs(x.pq - pair.truth) for pair, x in told if x.pq is not None]
    verdicts = [compare(worse, better) for worse, better in duels]
    classes = [
        x.low <= 100 * pair.truths[pair.names.index(name)].nan_to_num() <= x.high
        for pair, estimate in told
        for name, x in estimate.classes.items()
    ]
    return {
        "pairs": len(pairs),
        "told": len(told),
        "mean error": statistics.fmean(errors or [100]),
        "in range": sum(x.low <= pair.truth <= x.high for pair, x in told),
        "comparisons": len(duels),
        "right": verdicts.count("better"),
        "tie": verdicts.count("tie"),
        "wrong": verdicts.count("worse"),
        "classes": len(classes),
        "classes in range": sum(map(bool, classes)),
    }


def best_exponents(pairs: Sequence[Pair]) -> Exponents:
    """Return those with the least mean error, in which each benchmark has the same weight."""
    groups = [[x for x in pairs if x.benchmark == b] for b in {x.benchmark for x in pairs}]

    def error(exponents: Exponents) -> float:
        return sum(summary(x, lambda pair: pair.estimate(exponents))["mean error"] for x in groups)

    return min(GRID, key=error)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", nargs="+", action="append", required=True, metavar="RUN")
    parser.add_argument("--sets", nargs="+", action="append", required=True, metavar="DATASET")
    parser.add_argument("--images", type=int, default=MAX_PICTURES, help="default: %(default)s")
    parser.add_argument("--json", type=Path, metavar="FILE")
    args = parser.parse_args(argv)
    if len(args.runs) != len(args.sets):
        parser.error("give one --sets for each --runs")
    register_all()
    pairs = [
        pair
        for number, (runs, sets) in enumerate(zip(args.runs, args.sets, strict=True))
        for run in runs
        for pair in measure_run(number, run, sets, args.images)
    ]
    estimators: dict[str, Callable[[Pair], Estimate]] = {
        "as shipped": lambda x: x.estimate(Exponents()),
        "mean confidence": lambda x: Estimate(100 * x.mean_score, 0),
        "mean confidence, calibrated": lambda x: x.estimate(Exponents(0, 1, 0)),
    }
    if len(args.runs) > 1:
        others = ([x for x in pairs if x.benchmark != b] for b in range(len(args.runs)))
        chosen = list(map(best_exponents, others))
        estimators["each benchmark left out"] = lambda x: x.estimate(chosen[x.benchmark])
        print("Exponents chosen without each benchmark:", *map(tuple, chosen))
    rows = [
        {"run": x.run, "set": x.dataset, "true PQ": x.truth}
        | {"estimate": str(x.estimate(Exponents())), "mean confidence": 100 * x.mean_score}
        for x in pairs
    ]
    totals = [{"estimator": name} | summary(pairs, each) for name, each in estimators.items()]
    for table in (rows, totals):
        print(tabulate(table, "keys", "github", floatfmt=".1f"), end="\n\n")
    print(describe())
    if args.json:
        args.json.write_text(json.dumps({"pairs": rows, "totals": totals}, indent=1))


if __name__ == "__main__":
    main()
