"""Estimates how long the remaining steps of a run take, in all its stages.

The unit of work is one pixel in a forward pass of the network. A trial gives the first figure for
its time, and the steps themselves give the later ones.
"""

import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import torch
from torch import Tensor

from ...data.loading.stages import Stage
from ...modeling import Network

_TRAINING_COST = 4.0  # of a pixel in a training step, against one in a forward pass
_PICTURES = 2  # of each stream, to learn the size of its crops
_RECENT_STEPS = 100


@dataclass(frozen=True)
class StageWork:
    steps: range
    per_step: float  # on one device
    crops: list[Tensor]  # as many as one device trains on in a step

    @classmethod
    def of(cls, stage: Stage, images: int, has_teacher: bool) -> "StageWork":
        """A step has `images` per device. A teacher also runs on the unlabelled ones, uncropped."""
        streams = [stream for stream in stage.streams.values() if stream.weight]
        unit, work = images / sum(stream.weight for stream in streams), 0.0
        for stream in streams:
            samples = [stream.draw((0,), n, _PICTURES) for n in range(_PICTURES)]
            pixels = _TRAINING_COST * fmean(x.image[0].numel() for x in samples)
            if has_teacher and not stream.labelled:
                pixels += fmean(x.uncropped[0].numel() for x in samples)
            work += unit * stream.weight * pixels
        return cls(stage.steps, work, [samples[0].image] * images)


class TimeLeft:
    def __init__(self, stages: Sequence[StageWork], pace: float) -> None:
        """`pace` is the seconds per unit of work, until a step has been timed."""
        self.stages, self.pace = stages, pace
        self._paces: deque[float] = deque(maxlen=_RECENT_STEPS)
        self._last_stage: StageWork | None = None

    def record(self, step: int, seconds: float) -> None:
        """Take in a step's time. The first of each stage is left out, since it sets things up."""
        stage = next(stage for stage in self.stages if step in stage.steps)
        if stage is self._last_stage:
            self._paces.append(seconds / stage.per_step)
            self.pace = fmean(self._paces)
        else:
            self._last_stage = stage
            self._paces.clear()

    def seconds(self, steps_done: int) -> float:
        return self.pace * sum(
            stage.per_step * len(range(max(steps_done, stage.steps.start), stage.steps.stop))
            for stage in self.stages
        )


@torch.no_grad()
def trial_pace(network: Network, images: Sequence[Tensor]) -> float:
    """Time a forward pass, which changes nothing in the network. The first pass only warms up."""
    with network.overrides.eval_mode(network):
        for _ in range(2):
            started = time.perf_counter()
            network.run(images)
            if network.device.type == "cuda":
                torch.cuda.synchronize(network.device)
    return (time.perf_counter() - started) / sum(image[0].numel() for image in images)


def in_words(seconds: float) -> str:
    minutes = round(seconds / 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min" if seconds >= 100 else f"{round(seconds)} s"
