"""Train and score on mini-streets. Stopped runs resume, and finished ones are only scored again."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from tabulate import tabulate

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from benchmarks import machine  # noqa: E402
from unida_d2.data.folders import datasets_root  # noqa: E402

TARGETS = ("fog", "night", "kitti")
DETR_IMAGES = 3


@dataclass(frozen=True)
class Runner:
    output: Path
    overrides: Sequence[str]
    jobs: int

    def __call__(self, name: str, config: str, settings: dict[str, object]) -> dict[str, float]:
        """One run of train_net.py; its PQ per test set."""
        folder = self.output / name
        folder.mkdir(parents=True, exist_ok=True)
        words = [str(word) for pair in {**settings, "OUTPUT_DIR": folder}.items() for word in pair]
        command = [
            sys.executable,
            str(ROOT / "train_net.py"),
            "--config-file",
            str(ROOT / "configs" / config),
        ]
        threads = {"OMP_NUM_THREADS": str(max(1, (os.cpu_count() or 1) // self.jobs))}
        print(f"{name}: progress is in {folder / 'console.txt'}", flush=True)
        with (folder / "console.txt").open("a") as console:
            command += ["--resume", *words, *self.overrides]
            done = subprocess.run(command, stdout=console, stderr=console, env=os.environ | threads)
        if done.returncode:
            sys.exit(f"{name} failed: {(folder / 'console.txt').read_text().splitlines()[-1]}")
        results = json.loads((folder / "results.json").read_text())
        return {dataset: tasks["panoptic_seg"]["PQ"] for dataset, tasks in results.items()}


def val(*domains: str) -> tuple[str, ...]:
    return tuple(f"mini_streets_{domain}_val" for domain in domains)


def methods(run: Runner) -> dict[str, dict[str, float]]:
    """PQ per method and domain. Each target has an adapted model of its own."""
    source = run("source", "mini_streets/source.yaml", {})
    start: dict[str, object] = {"MODEL.WEIGHTS": run.output / "source" / "model_final.pth"}
    jobs = [
        (
            f"{method}_{target}",
            f"mini_streets/{method}.yaml",
            {**start, "UDA.TARGETS": f"mini_streets_{target}_train", "DATASETS.TEST": val(target)},
        )
        for method in ("hmc", "self_training")
        for target in TARGETS
    ]
    # The control has the adaptation's steps, rates and batch size, but only source images.
    jobs.append(
        (
            "source_longer",
            "mini_streets/self_training.yaml",
            {**start, "UDA.METHODS": (), "DATASETS.TEST": val("day", *TARGETS)},
        )
    )
    with ThreadPoolExecutor(run.jobs) as pool:
        done = dict(
            zip((job[0] for job in jobs), pool.map(lambda job: run(*job), jobs), strict=True)
        )
    rows = {"source only": source, "source only, as many steps": done["source_longer"]}
    for title, method in (("self-training", "self_training"), ("self-training + HMC", "hmc")):
        rows[title] = {
            key: pq for target in TARGETS for key, pq in done[f"{method}_{target}"].items()
        }
    table = {
        title: {key.split("_")[2]: pq for key, pq in row.items()} for title, row in rows.items()
    }
    return {
        title: {**row, "mean": statistics.mean(row[t] for t in TARGETS)}
        for title, row in table.items()
    }


def detr(run: Runner) -> dict[str, dict[str, float]]:
    """PQ of the `detr` head on the few images that it is trained on, and after adapting to fog."""
    day, few = (
        (datasets_root() / "mini_streets" / "day_train").resolve(),
        run.output / "detr_images",
    )
    content = json.loads((day / "panoptic.json").read_text())
    few.mkdir(parents=True, exist_ok=True)
    for key, folder in (("images", "images"), ("annotations", "panoptic")):
        content[key] = content[key][:: len(content[key]) // DETR_IMAGES][:DETR_IMAGES]
        if not (few / folder).exists():
            (few / folder).symlink_to(day / folder)
    (few / "panoptic.json").write_text(json.dumps(content))
    data: dict[str, object] = {"DATASETS.TRAIN": (str(few),), "DATASETS.TEST": (str(few),)}
    results = {"detr, overfitted": run("detr", "mini_streets/detr_overfit.yaml", data)}
    adapt = {
        "MODEL.WEIGHTS": run.output / "detr" / "model_final.pth",
        "UDA.TARGETS": "mini_streets_fog_train",
        "UDA.SOURCE_ITERS": 0,
        "SOLVER.MAX_ITER": 20,
        "SOLVER.IMS_PER_BATCH": 2,
        "UDA.HMC.START_IMAGES": 16,
    }
    results["then 20 steps of HMC"] = run(
        "detr_hmc", "mini_streets/detr_overfit.yaml", data | adapt
    )
    return {title: {f"its {DETR_IMAGES} images": pq[str(few)]} for title, pq in results.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--detr", action="store_true", help="check that the detr head learns, instead"
    )
    parser.add_argument("--output", type=Path, default=Path("output/accuracy"))
    parser.add_argument("--jobs", type=int, default=2, help="runs at once; they share the cores")
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config values for every run")
    args = parser.parse_args()
    table = (detr if args.detr else methods)(Runner(args.output, args.opts, args.jobs))
    rows = [{"PQ": title, **row} for title, row in table.items()]
    print(tabulate(rows, "keys", tablefmt="github", floatfmt=".1f"))
    print(machine.describe())
    if args.json:
        args.json.write_text(json.dumps({"machine": machine.describe(), "PQ": table}, indent=1))


if __name__ == "__main__":
    main()
