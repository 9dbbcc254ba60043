"""One model per target."""

import statistics
from itertools import combinations

from benchmarks.runner import Runner, Settings

from .common import TARGETS, Table, on_source, on_targets, with_mean

PLAIN: Settings = {"UDA.HMC.STAGES": ()}
PAPER: Settings = {
    "UDA.HMC.FEATURES": "teacher",
    "UDA.HMC.DISTANCE": "l1",
    "UDA.HMC.CENTROIDS_FROM": "target",
    "UDA.HMC.CENTROID_SHARE": 0.25,
    "UDA.HMC.POOL": "features",
    "UDA.HMC.GROW": "union",
    "UDA.HMC.KEEP_SHARE": 0.5,
    "UDA.HMC.FILL": False,
    "UDA.STOP_ON_COLLAPSE": False,
}
PARTS: dict[str, Settings] = {
    "hmc": {},
    "colour": {"UDA.COLOUR.SOURCE_SHARE": 0.6, "UDA.COLOUR.TARGET_SHARE": 0.6},
    "paste": {"UDA.SELF_TRAINING.PASTE_SHARE": 0.5},
    "weights": {"UDA.SELF_TRAINING.CONFIDENCE_WEIGHTS": True},
    "points": {"UDA.SELF_TRAINING.POINT_THRESHOLD": 0.8},
    "second_scale": {"UDA.SELF_TRAINING.SECOND_SCALE": 1.5},
    "no_rare_classes": {"UDA.RARE_CLASS_SHARE": 0},
}


def single(run: Runner, prefix: str = "") -> Table:
    """Self-training without and with HMC."""
    source, config = run(f"{prefix}source", f"{prefix}source"), f"{prefix}hmc"
    plain = f"{prefix}self_training"
    adapted = on_targets(run, source, {plain: (config, PLAIN), config: (config, {})})
    rows = {
        "source only": source.scores(),
        "source only, as many steps": on_source(run, source, f"{prefix}source_longer", config),
        "self-training": adapted[plain],
        "self-training + HMC": adapted[config],
    }
    return {title: with_mean(row) for title, row in rows.items()}


def best(run: Runner) -> Table:
    """The default recipe. The seeds are those of the adaptation; all start from one model."""
    source = run("best_source", "best_source")
    seeds = {f"best_seed{seed}": ("best", {"SEED": seed}) for seed in range(run.seeds)}
    adapted = list(map(with_mean, on_targets(run, source, seeds).values()))
    rows = {"source only": with_mean(source.scores())}
    rows["adapted"] = {key: statistics.mean(row[key] for row in adapted) for key in adapted[0]}
    if len(adapted) > 1:
        rows["deviation"] = {key: statistics.stdev(x[key] for x in adapted) for key in adapted[0]}
    return rows


def methods(run: Runner) -> Table:
    """Every published method, and ours, with weights averaged where there is no teacher."""
    source = run("source", "source")
    variants: dict[str, tuple[str, Settings]] = {
        name: ("hmc", {"UDA.METHODS": (name, "averaging"), "UDA.STOP_ON_COLLAPSE": False})
        for name in ("fda", "crst", "daf", "fcnw")
    }
    variants["advent"] = (
        "continual_etm",
        {
            "UDA.METHODS": ("advent", "averaging"),
            "UDA.MEMORY.KIND": "none",
            "SOLVER.MAX_ITER": 400,
        },
    )
    variants |= {"mc_panda": ("mc_panda", {}), "paper": ("hmc", PAPER)}
    variants |= {"self_training": ("hmc", PLAIN), "hmc": ("hmc", {})}
    rows = {"source only": on_source(run, source, "source_averaged", "hmc", ("averaging",))}
    return {
        name: with_mean(row) for name, row in (rows | on_targets(run, source, variants)).items()
    }


def parts(run: Runner) -> Table:
    """HMC with one setting of self-training changed."""
    variants = {name: ("hmc", settings) for name, settings in PARTS.items()}
    rows = on_targets(run, run("source", "source"), variants)
    return {name: with_mean(row) for name, row in rows.items()}


def stages(run: Runner) -> Table:
    """The paper's ablation of HMC's stages and their order, on one target."""
    words = {"r": "region", "s": "superpixel", "p": "pixel"}
    orders = ["".join(some) for count in (1, 2) for some in combinations(words, count)]
    variants: dict[str, tuple[str, Settings]] = {
        "self_training": ("hmc", PLAIN),
        "hmc": ("hmc", {}),
    }
    for order in (*orders, "psr", "spr"):
        variants[f"hmc_{order}"] = "hmc", {"UDA.HMC.STAGES": tuple(words[x] for x in order)}
    rows = on_targets(run, run("source", "source"), variants, TARGETS[:1])
    for name, row in rows.items():
        done = run(f"{name}_{TARGETS[0]}", "hmc")
        counts = {key: done.scores(key=key)[TARGETS[0]] for key in ("TP", "FP", "FN")}
        row |= {f"% {key}": 100 * count / sum(counts.values()) for key, count in counts.items()}
    return rows
