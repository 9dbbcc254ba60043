"""A recipe for the user's own data on every shift, with only the datasets and the steps set."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from benchmarks.coarse_classes import CAMVID, IDD_LITE, Coarse, coarse_miou
from benchmarks.runner import Finished, Runner, Settings
from unida_d2.data.io.folders import datasets_root

from .common import Table

SOURCE_STEPS = {
    "real_shifts/fluorescence": 600,
    "real_shifts/carla": 1000,
    "mini_streets/day": 2500,
}
STEPS = 300
SOURCE_ONLY: Settings = {"UDA.METHODS": "averaging"}
PLAIN: Settings = {
    "UDA.METHODS": "self_training",
    "UDA.HMC.STAGES": (),
    "UDA.STOP_ON_COLLAPSE": False,
}
METHODS: dict[str, Settings] = {
    "source only": SOURCE_ONLY,
    "self-training": PLAIN,
    "FDA": {"UDA.METHODS": ("fda", "averaging"), "UDA.STOP_ON_COLLAPSE": False},
    "restyling": {"UDA.METHODS": ("restyle", "averaging"), "UDA.STOP_ON_COLLAPSE": False},
    "ours": {},
    "without the source": {"DATASETS.TRAIN": ()},
}


@dataclass(frozen=True)
class Shift:
    source: str  # a folder under the datasets' root, without "_train"
    target: str
    metric: str = "PQ"
    coarse: Coarse | None = None  # the classes of its val set, if they are not the source's

    def score(self, done: Finished) -> float:
        if self.coarse:
            return coarse_miou(done.folder, folder(self.target, "val"), self.coarse)
        tasks = done.read()[str(folder(self.target, "val"))]
        return float(tasks["panoptic_seg" if self.metric == "PQ" else "sem_seg"][self.metric])


SHIFTS = {
    "cells": Shift("real_shifts/fluorescence", "real_shifts/tissue"),
    "synthetic": Shift("real_shifts/carla", "real_shifts/city", "mIoU"),
    "fog": Shift("mini_streets/day", "mini_streets/fog"),
    "night": Shift("mini_streets/day", "mini_streets/night"),
    "dusk": Shift("mini_streets/day", "real_shifts/dusk", "mIoU", CAMVID),
    "kitti": Shift("mini_streets/day", "mini_streets/kitti"),
    "india": Shift("mini_streets/day", "real_shifts/india", "mIoU", IDD_LITE),
    "day": Shift("mini_streets/day", "mini_streets/day"),
}


def folder(domain: str, use: str) -> Path:
    return datasets_root() / f"{domain}_{use}"


def chosen(run: Runner) -> dict[str, Shift]:
    return {name: SHIFTS[name] for name in run.shifts}


def source_models(run: Runner) -> dict[str, Finished]:
    jobs = {
        f"{run.recipe}_{Path(source).name}": (
            f"../{run.recipe}",
            {
                "DATASETS.TRAIN": folder(source, "train"),
                "DATASETS.TEST": folder(source, "val"),
                "SOLVER.MAX_ITER": SOURCE_STEPS[source],
            },
        )
        for source in dict.fromkeys(shift.source for shift in chosen(run).values())
    }
    done = run.all(jobs)
    return {x.source: done[f"{run.recipe}_{Path(x.source).name}"] for x in chosen(run).values()}


def adaptation(shift: Shift, source: Finished) -> dict[str, object]:
    return source.weights | {
        "DATASETS.TRAIN": folder(shift.source, "train"),
        "DATASETS.TEST": () if shift.coarse else folder(shift.target, "val"),
        "UDA.TARGETS": folder(shift.target, "train"),
        "UDA.SOURCE_ITERS": 0,
        "SOLVER.MAX_ITER": STEPS,
    }


def compare(run: Runner, variants: Mapping[str, Settings], supervised: bool = False) -> Table:
    """Return each variant's score on each chosen shift, from one source model per source."""
    sources, jobs, cells = source_models(run), {}, {}
    for name, shift in chosen(run).items():
        common = adaptation(shift, sources[shift.source])
        columns, labelled = dict(variants), folder(shift.target, "labelled")
        if supervised and labelled.is_dir():
            own = {"DATASETS.TRAIN": labelled, "DATASETS.TEST": folder(shift.target, "val")}
            columns["target labels"] = {**own, "UDA.TARGETS": ()}
        for title, settings in columns.items():
            job = f"{run.recipe}_{name}_{title.replace(' ', '_')}"
            jobs[job], cells[job] = (f"../{run.recipe}", {**common, **settings}), (name, title)
    table: Table = {}
    for job, done in run.all(jobs).items():
        name, title = cells[job]
        shift = SHIFTS[name]
        if title == "target labels":  # that model has the val set's own classes
            shift = Shift(shift.source, shift.target, shift.metric)
        table.setdefault(f"{name}, {shift.metric}", {})[title] = shift.score(done)
    return table


def shifts(run: Runner) -> Table:
    """Ours beside the baselines. Further seeds are those of the adaptation."""
    seeds = {f"ours seed {seed}": {"SEED": seed} for seed in range(1, run.seeds)}
    return compare(run, METHODS | seeds, supervised=True)


def steps(run: Runner) -> Table:
    """Ours with fewer and with more steps."""
    others = {f"{count} steps": {"SOLVER.MAX_ITER": count} for count in (100, 1000)}
    return compare(run, {"source only": SOURCE_ONLY, "ours": {}, **others})
