"""A run is a list of stages: the source, then each target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from detectron2.config import CfgNode

from ...utils import distributed
from ...utils.errors import UserError
from ..catalog import picture_files
from ..formats.coco.annotations import Record
from ..source import source_classes, source_records
from .augmentation import Views
from .samples import SampleReader, SourceSample, TargetSample
from .sampling import spread


@dataclass(frozen=True)
class Stage:
    target: str | None  # None in the source stage
    steps: range
    source_records: list[Record]
    target_files: list[str]  # no label of a target is ever at hand in training
    reader: SampleReader

    @property
    def name(self) -> str:
        return self.target or "source"

    def whole_sources(self, count: int, shared: bool = False) -> Iterator[SourceSample]:
        """Up to `count` whole pictures from all over the dataset; this rank's part, if `shared`."""
        records = spread(self.source_records, count)
        return map(self.reader.source, distributed.shard(records) if shared else records)

    def whole_targets(self, count: int, shared: bool = False) -> Iterator[TargetSample]:
        files = spread(self.target_files, count)
        return map(self.reader.target, distributed.shard(files) if shared else files)

    def parts_ended(self, passed: int, parts: int) -> int:
        """How many of `parts` equal parts are over, if step number `passed` ends one; else 0."""
        before, now = (steps * parts // len(self.steps) for steps in (passed - 1, passed))
        return now if now > before else 0

    def momentum(self, share: float) -> float:
        """The momentum of a moving average that spans `share` of this stage."""
        return 1 - 1 / max(share * len(self.steps), 1)


def reads_targets(cfg: CfgNode) -> bool:
    """Whether a target's steps need its pictures. Averaging weights alone does not."""
    return bool(set(cfg.UDA.METHODS) - {"averaging"})


def build_stages(cfg: CfgNode) -> list[Stage]:
    """The stages that have steps, in order."""
    reader = SampleReader(Views(cfg), source_classes(cfg))
    source = source_records(cfg)
    total, targets = cfg.SOLVER.MAX_ITER, cfg.UDA.TARGETS
    if not targets:
        return [Stage(None, range(total), source, [], reader)]
    first = cfg.UDA.SOURCE_ITERS
    if first < 0:
        first = max(0, min(round(cfg.UDA.SOURCE_SHARE * total), total - len(targets)))
    if total - first < len(targets):
        raise UserError(
            f"SOLVER.MAX_ITER ({total}) leaves a target without steps after "
            f"UDA.SOURCE_ITERS ({first})"
        )
    edges = [first + (total - first) * i // len(targets) for i in range(len(targets) + 1)]
    stages = [Stage(None, range(first), source, [], reader)] if first else []
    for name, (start, stop) in zip(targets, pairwise(edges), strict=True):
        stages.append(Stage(name, range(start, stop), source, picture_files(name), reader))
    return stages


def stage_at(stages: Sequence[Stage], step: int) -> Stage:
    return next(stage for stage in stages if step in stage.steps)
