"""Tells, without a target label, when adaptation has wrecked the model."""

from dataclasses import dataclass
from typing import Literal

import torch
from detectron2.evaluation import inference_context
from detectron2.utils import comm

from ...data.loading.stages import Stage
from ...methods.self_training.health import class_map, note
from ...modeling import Network

SHORTEST = 100  # steps of a stage that is watched
_CHECKS, _PICTURES = 8, 8
_HEALTHY, _COLLAPSED = 0.85, 0.5  # of a sign's highest value in the stage
# Below these a sign is noise, or the nature of the data, and its fall says nothing.
_TELLING = {"coverage": 0.2, "variety": 0.5}
_FALLS = {
    "coverage": "the share of target pixels that the model labels",
    "variety": "the entropy of its classes on the target",
}
Signs = dict[str, float]


def signs(network: Network, stage: Stage) -> Signs:
    """Always from the same few pictures, so that only the model changes."""
    with inference_context(network):
        labels = [
            network.predict(sample.teacher_image, sample.view.size, stage.target)
            for sample in stage.whole_targets(_PICTURES)
        ]
    pixels = torch.cat([class_map(label).flatten() for label in labels])
    counts = pixels[pixels >= 0].bincount()
    coverage = float(counts.sum()) / len(pixels)
    variety = float(torch.special.entr(counts / counts.sum()).sum())
    return {"coverage": coverage, "variety": variety * (coverage >= _TELLING["coverage"])}


@dataclass(frozen=True)
class Verdict:
    state: Literal["healthy", "doubtful", "collapsed"]
    reason: str = ""


class Watch:
    def __init__(self) -> None:
        self.highest: Signs = {}

    def after_step(self, network: Network, stage: Stage, done: int) -> Verdict | None:
        """None, unless a check is due. The first, after one step, sets the marks."""
        steps, passed = len(stage.steps), done - stage.steps.start
        if passed == 1:
            self.highest = {}
        due = passed == 1 or stage.parts_ended(passed, _CHECKS)
        if not (stage.target and steps >= SHORTEST and due):
            return None
        return self.judge(
            comm.all_gather(signs(network, stage) if comm.is_main_process() else {})[0]
        )

    def judge(self, now: Signs) -> Verdict:
        self.highest = {name: max(now[name], self.highest.get(name, 0)) for name in now}
        for name, value in now.items():
            note(f"health/model_{name}", value, smooth=False)
        left = {n: now[n] / top for n, top in self.highest.items() if top >= _TELLING[n]}
        for name, share in left.items():
            if share < _COLLAPSED:
                fall = f"from {self.highest[name]:.2f} to {now[name]:.2f}"
                return Verdict("collapsed", f"{_FALLS[name]} fell {fall}")
        return Verdict("healthy" if min(left.values(), default=1) >= _HEALTHY else "doubtful")
