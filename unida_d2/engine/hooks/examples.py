"""Draws a few target pictures for the report, as a run goes."""

from pathlib import Path

import numpy as np
from detectron2.evaluation import inference_context
from PIL import Image
from torch import Tensor

from ...data.io.overlay import overlay
from ...data.loading.stages import Stage
from ...report import examples
from ...structures import PanopticLabel
from ..adaptation_model import AdaptationModel

COUNT = 3  # pictures per target
_SIDE = 640


def draw_examples(
    learner: AdaptationModel, stage: Stage, run: Path, number: int, at_start: bool
) -> None:
    """At the start of a target's stage, also each method's steps towards a label."""
    network = learner.result()[1]
    samples, columns = list(stage.whole_targets(COUNT)), [examples.PICTURE, examples.BEFORE]
    with inference_context(network):
        for row, sample in enumerate(samples):
            label = network.predict(sample.teacher_image, sample.view.size, stage.target)
            labels = {examples.BEFORE if at_start else examples.AFTER: label}
            for method in learner.each_method() if at_start else ():
                labels |= method.intermediate_labels(sample, stage.target)
            picture = _small(sample.teacher_image)
            drawings = {name: _draw(picture, x, learner) for name, x in labels.items()}
            examples.save(run, number, row, {examples.PICTURE: picture, **drawings})
            columns = [examples.PICTURE, examples.BEFORE, examples.AFTER, *list(labels)[1:]]
    if at_start:
        files = [Path(sample.file).name for sample in samples]
        examples.describe(run, number, stage.name, files, columns)


def _small(image: Tensor) -> Image.Image:
    picture = Image.fromarray(image.permute(1, 2, 0).numpy())
    picture.thumbnail((_SIDE, _SIDE))
    return picture


def _draw(picture: Image.Image, label: PanopticLabel, learner: AdaptationModel) -> Image.Image:
    label = (
        learner.network.drop_background(label).to("cpu").resized((picture.height, picture.width))
    )
    return overlay(np.asarray(picture), label, learner.network.classes)
