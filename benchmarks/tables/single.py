"""One model per target."""

import statistics
from collections.abc import Callable, Sequence
from itertools import combinations

from benchmarks.runner import Finished, Runner, Settings
from unida_d2.evaluation.quality import segment_shares

from .common import TARGETS, Table, Variants, on_source, on_targets, with_mean

PLAIN: Settings = {"UDA.HMC.STAGES": ()}
SHORT: Settings = {"SOLVER.MAX_ITER": 150}
UNSTOPPED: Settings = {"UDA.STOP_ON_COLLAPSE": False}
PARTS: dict[str, Settings] = {
    "hmc": {},
    "colour": {"UDA.COLOUR.SOURCE_SHARE": 0.6, "UDA.COLOUR.TARGET_SHARE": 0.6},
    "paste": {"UDA.SELF_TRAINING.PASTE_SHARE": 0.5},
    "weights": {"UDA.SELF_TRAINING.CONFIDENCE_WEIGHTS": True},
    "points": {"UDA.SELF_TRAINING.POINT_THRESHOLD": 0.8},
    "no_rare_classes": {"UDA.RARE_CLASS_SHARE": 0},
}


def single(run: Runner, prefix: str = "") -> Table:
    """Self-training without and with HMC."""
    source, config = run(f"{prefix}source", f"{prefix}source"), f"{prefix}hmc"
    plain = f"{prefix}self_training"
    alone: Settings = {"UDA.METHODS": "self_training"}
    variants: Variants = {plain: (config, {**PLAIN, **alone}), config: (config, alone)}
    if prefix:  # its config restyles too
        variants[f"{prefix}restyle"] = config, {}
    adapted = on_targets(run, source, variants)
    rows = {
        "source only": source.scores(),
        "source only, as many steps": on_source(
            run, source, f"{prefix}source_longer", config, {"UDA.METHODS": ()}
        ),
        "self-training": adapted[plain],
        "self-training + HMC": adapted[config],
    }
    if prefix:
        rows["restyling + self-training + HMC"] = adapted[f"{prefix}restyle"]
    return {title: with_mean(row) for title, row in rows.items()}


def best(run: Runner) -> Table:
    """The default recipe. The seeds are those of the adaptation; all start from one model."""
    source = run("best_source", "best_source")
    seeds = {f"best_seed{seed}": ("best", {"SEED": seed}) for seed in range(run.seeds)}
    adapted = list(map(with_mean, on_targets(run, source, seeds).values()))
    rows = {"source only": with_mean(source.scores())}
    summaries: dict[str, Callable[[list[float]], float]] = {"adapted": statistics.mean}
    if len(adapted) > 1:
        summaries |= {"deviation": statistics.stdev, "lowest": min}
    for title, summary in summaries.items():
        rows[title] = {key: summary([row[key] for row in adapted]) for key in adapted[0]}
    (own,) = on_targets(run, source, {"best_seed0": seeds["best_seed0"]}, ["day"]).values()
    return rows | {"adapted to its own source": own}


def _short(run: Runner, variants: Variants, targets: Sequence[str] = TARGETS) -> Table:
    named = {f"short_{name}": (file, {**SHORT, **own}) for name, (file, own) in variants.items()}
    rows = on_targets(run, run("source", "source"), named, targets)
    return dict(zip(variants, rows.values(), strict=True))


def methods(run: Runner) -> Table:
    """Every published method, and ours, with weights averaged where there is no teacher."""
    variants: Variants = {
        name: ("hmc", {"UDA.METHODS": (name, "averaging"), **UNSTOPPED})
        for name in ("fda", "crst", "daf", "fcnw")
    }
    advent = {"UDA.METHODS": ("advent", "averaging"), "UDA.MEMORY.KIND": "none", **UNSTOPPED}
    variants["advent"] = "continual_etm", advent
    variants |= {name: (name, {}) for name in ("mc_panda", "self_training", "hmc")}
    averaged = {**SHORT, "UDA.METHODS": "averaging"}
    rows = {"source only": on_source(run, run("source", "source"), "short_source", "hmc", averaged)}
    return {name: with_mean(row) for name, row in (rows | _short(run, variants)).items()}


def parts(run: Runner) -> Table:
    """HMC with one setting of self-training changed."""
    rows = _short(run, {name: ("hmc", settings) for name, settings in PARTS.items()})
    return {name: with_mean(row) for name, row in rows.items()}


def stages(run: Runner) -> Table:
    """The paper's ablation of HMC's stages and their order, on one target."""
    words, target = {"r": "region", "s": "superpixel", "p": "pixel"}, TARGETS[0]
    orders = ["".join(some) for count in (1, 2) for some in combinations(words, count)]
    variants: Variants = {name: (name, {}) for name in ("self_training", "hmc")}
    for order in (*orders, "psr", "spr"):
        variants[f"hmc_{order}"] = "hmc", {"UDA.HMC.STAGES": tuple(words[x] for x in order)}
    rows = _short(run, variants, [target])
    for name, row in rows.items():
        (tasks,) = Finished(run.output / f"short_{name}_{target}").read().values()
        row |= {f"% {key}": share for key, share in segment_shares(tasks["panoptic_seg"]).items()}
    return rows
