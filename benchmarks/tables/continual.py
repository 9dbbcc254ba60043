"""One model for kitti, fog and night in turn."""

from benchmarks.runner import Finished, Runner, Settings

from .common import Table, with_mean
from .single import single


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
        ("AdaptSegNet", "adaptsegnet"): {"UDA.METHODS": "gan", "UDA.MEMORY.KIND": "none"},
        ("+ memory", "memory"): {"UDA.METHODS": ("gan", "distillation")},
        ("+ DHA", "dha"): {"UDA.METHODS": "dha", "UDA.MEMORY.KIND": "none"},
        ("ETM: both", "etm"): {},
        ("ETM, 1x1 branch alone", "local"): {"UDA.MEMORY.POOLED": False},
        ("ETM, pooled branch alone", "pooled"): {"UDA.MEMORY.LOCAL": False},
        ("ETM, BatchNorm's statistics running", "norms"): {
            "UDA.SOLVER.FREEZE_NORM_ON_TARGETS": False,
            "UDA.SEPARATE_PASSES": True,
        },
    }
    done = run.all(
        {f"deeplab_{n}": ("deeplab_etm", {**source.weights, **s}) for (_, n), s in variants.items()}
    )
    rows = {"source only": with_mean(source.scores("sem_seg", "mIoU"))}
    for title, name in variants:
        rows[title] = _with_forgetting(done[f"deeplab_{name}"], "sem_seg", "mIoU", given=True)
    return rows
