"""Draws a few target pictures for the report, as a run goes."""

from pathlib import Path

import numpy as np
from detectron2.engine import HookBase
from detectron2.evaluation import inference_context
from PIL import Image
from torch import Tensor

from ...data.io.overlay import overlay
from ...data.loading.samples import TARGET
from ...data.loading.stages import target_number
from ...modeling import Network
from ...report import examples
from ...structures import PanopticLabel

_PICTURES = 3  # per target
_LONGEST_SIDE = 640


class ExamplesHook(HookBase):
    """Draws before a target's first step, every `period` steps, and after its last step."""

    def __init__(self, period: int) -> None:
        self.period = period

    def before_step(self) -> None:
        if self.trainer.iter == self.trainer.stage.steps.start:
            self._draw(at_start=True)

    def after_step(self) -> None:
        done = self.trainer.iter + 1
        if done == self.trainer.stage.steps.stop or (self.period > 0 and done % self.period == 0):
            self._draw(at_start=False)

    def _draw(self, at_start: bool) -> None:
        """At the start, each method's intermediate labels are drawn too."""
        stage, network = self.trainer.stage, self.trainer.inference_network()[1]
        if not stage.target or TARGET not in stage.streams:
            return
        run, number = self.trainer.folder, target_number(self.trainer.stages, stage)
        samples = list(stage.streams[TARGET].uncropped(_PICTURES))
        methods = self.trainer.adaptation.methods_in(stage)
        with inference_context(network):
            for row, sample in enumerate(samples):
                label = network.predict(sample.image, sample.view.size, stage.target)
                labels = {examples.BEFORE if at_start else examples.AFTER: label}
                for method in methods if at_start else ():
                    labels |= method.intermediate_labels(sample, stage.target)
                picture = _thumbnail(sample.image)
                drawings = {name: _overlay(picture, x, network) for name, x in labels.items()}
                examples.save(run, number, row, {examples.PICTURE: picture, **drawings})
        if at_start:
            columns = [examples.PICTURE, examples.BEFORE, examples.AFTER, *list(labels)[1:]]
            files = [Path(x.key).name for x in samples]
            chosen = {k: _thumbnail(v) for x in methods for k, v in x.stage_pictures().items()}
            examples.describe(run, number, stage.name, files, columns, chosen)


def _thumbnail(image: Tensor) -> Image.Image:
    picture = Image.fromarray(image.permute(1, 2, 0).numpy())
    picture.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return picture


def _overlay(picture: Image.Image, label: PanopticLabel, network: Network) -> Image.Image:
    label = network.drop_background(label).to("cpu").resized((picture.height, picture.width))
    return overlay(np.asarray(picture), label, network.classes)
