"""Starts training runs for `benchmarks/accuracy.py`, and reads their results."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
Settings = Mapping[str, object]


@dataclass(frozen=True)
class Finished:
    folder: Path

    @property
    def weights(self) -> dict[str, object]:
        return {"MODEL.WEIGHTS": self.folder / "model_final.pth"}

    def read(self, file: str = "results.json") -> dict[str, Any]:
        return dict(json.loads((self.folder / file).read_text()))

    def scores(self, task: str = "panoptic_seg", key: str = "PQ") -> dict[str, float]:
        return by_domain({name: tasks[task][key] for name, tasks in self.read().items()})

    def forgetting(self, metric: str) -> dict[str, float]:
        return by_domain(self.read("results_stages.json")["forgetting"][metric])


def by_domain(values: Mapping[str, float]) -> dict[str, float]:
    return {k.removeprefix("mini_streets_").removesuffix("_val"): v for k, v in values.items()}


@dataclass(frozen=True)
class Runner:
    output: Path
    overrides: Sequence[str]
    jobs: int
    seeds: int
    recipe: str  # for the tables of shifts: a config for the user's own data, and which shifts
    shifts: Sequence[str]

    def __call__(self, name: str, config: str, settings: Settings | None = None) -> Finished:
        """One run of train_net.py, with a config of mini-streets."""
        folder = self.output / name
        if (folder / "results.json").exists():
            return Finished(folder)
        folder.mkdir(parents=True, exist_ok=True)
        words = [
            str(w) for pair in {**(settings or {}), "OUTPUT_DIR": folder}.items() for w in pair
        ]
        file = ROOT / "configs" / "mini_streets" / f"{config}.yaml"
        command = [sys.executable, str(ROOT / "train_net.py"), "--config-file", str(file)]
        threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // self.jobs))}
        print(f"{name}: progress is in {folder / 'console.txt'}", flush=True)
        with (folder / "console.txt").open("a") as console:
            # A method that does harm must show it, so no run goes back to its first model.
            command += ["--resume", "UDA.ESTIMATE.RESTORE_IF_WORSE", "False"]
            command += [*words, *self.overrides]
            done = subprocess.run(command, stdout=console, stderr=console, env=os.environ | threads)
        if done.returncode:
            sys.exit(f"{name} failed: {(folder / 'console.txt').read_text().splitlines()[-1]}")
        return Finished(folder)

    def all(self, jobs: Mapping[str, tuple[str, Settings]]) -> dict[str, Finished]:
        with ThreadPoolExecutor(self.jobs) as pool:
            return dict(
                zip(jobs, pool.map(lambda name: self(name, *jobs[name]), jobs), strict=True)
            )
