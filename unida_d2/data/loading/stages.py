"""A run is a list of stages: the source, then each target."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

from detectron2.config import CfgNode

from ...utils.errors import UserError
from ..catalog import picture_files
from ..source import source_records, training_records
from ..target_labels import labelled_sets_by_target
from .samples import SOURCE, TARGET, TARGET_LABELS, SampleReader
from .streams import Stream


@dataclass(frozen=True)
class Stage:
    target: str | None  # the domain that it adapts to; None in the source stage
    steps: range
    streams: dict[str, Stream]
    # What the checkpoint holds of the source: see engine/source_statistics.py.
    source_statistics: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.target or SOURCE

    def parts_ended(self, passed: int, parts: int) -> int:
        """Return n if step number `passed` (from 1) ends the nth of `parts` equal parts, else 0."""
        before, now = (steps * parts // len(self.steps) for steps in (passed - 1, passed))
        return now if now > before else 0

    def momentum(self, span: float) -> float:
        """Return the momentum of a moving average over the share `span` of this stage."""
        return 1 - 1 / max(span * len(self.steps), 1)


def build_stages(cfg: CfgNode, required: Collection[str] = (SOURCE, TARGET)) -> list[Stage]:
    """Return the stages that have steps. A target is in the batches only if it is `required`."""
    reader, colour = SampleReader.from_config(cfg), cfg.UDA.COLOUR
    if not (cfg.DATASETS.TRAIN or (cfg.MODEL.WEIGHTS and cfg.UDA.TARGETS)):
        raise UserError(
            "DATASETS.TRAIN is empty: name a labelled dataset, or adapt a trained model without "
            "one by giving MODEL.WEIGHTS and UDA.TARGETS"
        )
    shares = cfg.UDA.RARE_CLASS_SHARE, colour.SOURCE_SHARE, colour.STRENGTH
    source, labelled_sets = {}, labelled_sets_by_target(cfg)
    if cfg.DATASETS.TRAIN:
        source[SOURCE] = Stream(source_records(cfg), True, 1, 0, reader, *shares)
    if not cfg.UDA.TARGETS:
        return [Stage(None, range(cfg.SOLVER.MAX_ITER), source)]
    edges, stages = _target_edges(cfg), []
    for name, (start, stop) in zip(cfg.UDA.TARGETS, pairwise(edges), strict=True):
        # Only file names, so that no label of a target can reach training this way.
        records = [{"file_name": file} for file in picture_files(name)]
        weight = int(TARGET in required)
        target = Stream(records, False, weight, 1, reader, 0, colour.TARGET_SHARE, colour.STRENGTH)
        streams = source | {TARGET: target}
        if labelled := training_records(cfg, "UDA.TARGET_LABELS", labelled_sets[name]):
            # As a third share of the batch, it would not divide the usual batch sizes.
            extra = bool(source and weight)
            streams[TARGET_LABELS] = Stream(labelled, True, 1, 2, reader, *shares, extra)
        stages.append(Stage(name, range(start, stop), streams))
    if edges[0]:
        first_target = replace(stages[0].streams[TARGET], weight=0)
        stages.insert(0, Stage(None, range(edges[0]), source | {TARGET: first_target}))
    return stages


def _target_edges(cfg: CfgNode) -> list[int]:
    """Return the step at which each target starts, and then the number of steps."""
    total, targets, first = cfg.SOLVER.MAX_ITER, len(cfg.UDA.TARGETS), cfg.UDA.SOURCE_ITERS
    if not cfg.DATASETS.TRAIN:
        if first > 0:
            raise UserError(f"UDA.SOURCE_ITERS is {first}, but DATASETS.TRAIN is empty")
        first = 0
    if first < 0:
        first = max(0, min(round(cfg.UDA.SOURCE_SHARE * total), total - targets))
    if total - first < targets:
        raise UserError(
            f"SOLVER.MAX_ITER ({total}) leaves a target without steps after "
            f"UDA.SOURCE_ITERS ({first})"
        )
    return [first + (total - first) * i // targets for i in range(targets + 1)]


def target_number(stages: Sequence[Stage], stage: Stage) -> int:
    """Return how many targets have begun when `stage` has, so the first target's is 1."""
    return sum(1 for each in stages if each.target and each.steps.start <= stage.steps.start)


def file_suffix(stages: Sequence[Stage], stage: Stage) -> str:
    """Return what the stage's checkpoint and results are named after."""
    if stage is stages[-1]:
        return "final"
    return f"target{target_number(stages, stage)}" if stage.target else SOURCE


def stage_at(stages: Sequence[Stage], step: int) -> Stage:
    return next(stage for stage in stages if step in stage.steps)
