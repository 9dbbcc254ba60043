"""Train and score on mini-streets. Stopped runs resume, and finished ones are not repeated."""

import argparse
import json
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from tabulate import tabulate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import machine
from benchmarks.runner import Finished, Runner, Settings
from unida_d2.data.folders import datasets_root

TARGETS = ("fog", "night", "kitti")
DETR_IMAGES = 3
Table = dict[str, dict[str, float]]


def val(*domains: str) -> tuple[str, ...]:
    return tuple(f"mini_streets_{domain}_val" for domain in domains)


def with_mean(scores: dict[str, float]) -> dict[str, float]:
    ordered = {domain: scores[domain] for domain in ("day", *TARGETS) if domain in scores}
    return {**ordered, "mean of targets": statistics.mean(scores[t] for t in TARGETS)}


def single(run: Runner, prefix: str = "") -> Table:
    """PQ per method and domain. Each target has an adapted model of its own."""
    source, config = run(f"{prefix}source", f"{prefix}source"), f"{prefix}hmc"
    methods: dict[str, Settings] = {"self_training": {"UDA.HMC.STAGES": ()}, "hmc": {}}
    jobs: dict[str, tuple[str, Settings]] = {}
    for method, settings in methods.items():
        for target in TARGETS:
            data = {"UDA.TARGETS": f"mini_streets_{target}_train", "DATASETS.TEST": val(target)}
            jobs[f"{prefix}{method}_{target}"] = config, {**source.weights, **settings, **data}
    # The control has the adaptation's steps, rates and batch size, but only source images.
    control = {**source.weights, "UDA.METHODS": (), "DATASETS.TEST": val("day", *TARGETS)}
    done = run.all({**jobs, f"{prefix}source_longer": (config, control)})
    rows = {"source only": source.scores()}
    rows["source only, as many steps"] = done[f"{prefix}source_longer"].scores()
    for title, method in (("self-training", "self_training"), ("self-training + HMC", "hmc")):
        rows[title] = {t: done[f"{prefix}{method}_{t}"].scores()[t] for t in TARGETS}
    return {title: with_mean(row) for title, row in rows.items()}


def _with_forgetting(done: Finished, task: str, key: str, given: bool) -> dict[str, float]:
    has_memories = f"{key}_given" in done.read("results_stages.json")["forgetting"]
    suffix = "_given" * (given and has_memories)
    lost = done.forgetting(key + suffix)
    row = with_mean(done.scores(task + suffix, key))
    return row | {f"forgetting: {domain}": lost[domain] for domain in ("day", "kitti", "fog")}


def continual(run: Runner) -> Table:
    """PQ of one model after kitti, fog and night."""
    separate, source = single(run), run("source", "source")
    done = run.all({name: (name, source.weights) for name in ("continual", "continual_etm")})
    rows = {"source only": separate["source only"], "three models": separate["self-training + HMC"]}
    for title, name in (("ETM", "continual_etm"), ("isolated memories", "continual")):
        for given in (True, False):
            how = "domain given" if given else "chosen"
            rows[f"{title}, {how}"] = _with_forgetting(done[name], "panoptic_seg", "PQ", given)
        counts = [tasks["domains"] for tasks in done[name].read().values()]
        right = sum(count["chosen"].get(count["own"], 0) for count in counts)
        rows[f"{title}, chosen"]["% right"] = (
            100 * right / sum(sum(c["chosen"].values()) for c in counts)
        )
    return rows


def semantic(run: Runner) -> Table:
    """mIoU of DeepLab-v2 after kitti, fog and night, with the domain given as in ETM's paper."""
    source = run("deeplab_source", "deeplab_source")
    variants: dict[tuple[str, str], Settings] = {
        ("source only, as many steps", "source_longer"): {"UDA.METHODS": ()},
        ("AdaptSegNet", "adaptsegnet"): {"UDA.METHODS": "gan", "UDA.MEMORY.KIND": "none"},
        ("+ memory", "memory"): {"UDA.METHODS": ("gan", "distillation")},
        ("+ DHA", "dha"): {"UDA.METHODS": "dha", "UDA.MEMORY.KIND": "none"},
        ("ETM: both", "etm"): {},
        ("ETM, 1x1 branch alone", "local"): {"UDA.MEMORY.POOLED": False},
        ("ETM, pooled branch alone", "pooled"): {"UDA.MEMORY.LOCAL": False},
    }
    done = run.all(
        {f"deeplab_{n}": ("deeplab_etm", {**source.weights, **s}) for (_, n), s in variants.items()}
    )
    rows = {"source only": with_mean(source.scores("sem_seg", "mIoU"))}
    for title, name in variants:
        rows[title] = _with_forgetting(done[f"deeplab_{name}"], "sem_seg", "mIoU", given=True)
    return rows


def detr(run: Runner) -> Table:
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
    results = {"detr, overfitted": run("detr", "detr_overfit", data)}
    adapt = {
        "MODEL.WEIGHTS": run.output / "detr" / "model_final.pth",
        "UDA.TARGETS": "mini_streets_fog_train",
        "UDA.SOURCE_ITERS": 0,
        "SOLVER.MAX_ITER": 20,
        "SOLVER.IMS_PER_BATCH": 2,
        "UDA.HMC.START_IMAGES": 16,
    }
    results["then 20 steps of HMC"] = run("detr_hmc", "detr_overfit", data | adapt)
    return {
        title: {f"its {DETR_IMAGES} images": done.scores()[str(few)]}
        for title, done in results.items()
    }


TABLES: dict[str, Callable[[Runner], Table]] = {
    "single": single,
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
    parser.add_argument("--json", type=Path, metavar="FILE")
    parser.add_argument("opts", nargs="*", metavar="KEY VALUE", help="config values for every run")
    args = parser.parse_args()
    table = TABLES[args.table](Runner(args.output, args.opts, args.jobs))
    metric = "mIoU" if args.table == "semantic" else "PQ"
    print(
        tabulate([{metric: t, **row} for t, row in table.items()], "keys", "github", floatfmt=".1f")
    )
    print(machine.describe())
    if args.json:
        args.json.write_text(json.dumps({"machine": machine.describe(), metric: table}, indent=1))


if __name__ == "__main__":
    main()
