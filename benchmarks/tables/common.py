"""What the tables share."""

import statistics
from collections.abc import Mapping, Sequence

from benchmarks.runner import Finished, Runner, Settings

TARGETS = ("fog", "night", "kitti")
Table = dict[str, dict[str, float]]
Variants = dict[str, tuple[str, Settings]]  # name -> config, and what is changed in it


def val(*domains: str) -> tuple[str, ...]:
    return tuple(f"mini_streets_{domain}_val" for domain in domains)


def with_mean(scores: dict[str, float]) -> dict[str, float]:
    ordered = {domain: scores[domain] for domain in ("day", *TARGETS) if domain in scores}
    return {**ordered, "mean of targets": statistics.mean(scores[t] for t in TARGETS)}


def on_targets(
    run: Runner,
    source: Finished,
    variants: Mapping[str, tuple[str, Settings]],
    targets: Sequence[str] = TARGETS,
) -> Table:
    """PQ of each named config and settings, adapted from `source` to each target apart."""
    jobs: dict[str, tuple[str, Settings]] = {}
    for name, (config, settings) in variants.items():
        for target in targets:
            data = {"UDA.TARGETS": f"mini_streets_{target}_train", "DATASETS.TEST": val(target)}
            jobs[f"{name}_{target}"] = config, {**source.weights, **settings, **data}
    done = run.all(jobs)
    return {name: {t: done[f"{name}_{t}"].scores()[t] for t in targets} for name in variants}


def on_source(
    run: Runner, source: Finished, name: str, config: str, settings: Settings
) -> dict[str, float]:
    """The control: an adaptation's steps, rates, batch size and colours, but only source images."""
    settings = {**source.weights, **settings, "DATASETS.TEST": val("day", *TARGETS)}
    return run(name, config, settings).scores()
