"""What adapting adds to a step, and what memories add to a prediction."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from unida_d2 import Predictor, Trainer
from unida_d2.continual.memory import MemorySpec
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.modeling import build_network

from . import scenes
from .clock import Options, Row, Timing, timed
from .networks import config, trainer_step

_SEGMENTS = 30


def _step_row(options: Options, size: scenes.Dimensions) -> Row:
    data, pairs = scenes.dataset(options, size, _SEGMENTS), 1 if options.device == "cpu" else 4
    file = "resnet18_queries.yaml" if options.device == "cpu" else "base.yaml"
    settings = {"DATASETS.TRAIN": data, "SOLVER.IMS_PER_BATCH": 2 * pairs, "UDA.SOURCE_ITERS": 0}
    settings |= {"MODEL.WEIGHTS": options.weights or ""}
    supervised = Trainer(config(file, options, size, settings))
    adapting = Trainer(config(file, options, size, {**settings, "UDA.TARGETS": data}))
    for trainer in (supervised, adapting):
        trainer.checkpointer.load(str(options.weights or ""), checkpointables=[])
    ours, plain = (timed(trainer_step(trainer), options) for trainer in (adapting, supervised))

    method: Any = adapting.adaptation.methods["self_training"]
    (sample,) = adapting.stages[0].streams["target"].uncropped(1)
    with torch.no_grad():
        teacher = timed(partial(method.teacher.run, [sample.image] * pairs), options)
        (prediction,) = method.predict([sample], None)
    hmc = timed(partial(method.calibrator, prediction, sample, False), options)
    frozen = timed(partial(method.calibrator.frozen, sample.image), options)
    both = [a + b for a, b in zip(plain.milliseconds, teacher.milliseconds, strict=True)]
    notes = {
        "HMC's share": f"{pairs * hmc.median / ours.median:.0%}",
        "images a second": f"{2000 * pairs / ours.median:.1f}",
        "frozen features, once an image": f"{frozen.median:.0f}",
    }
    return Row(scenes.title(size), {"ours": ours, "supervised and teacher": Timing(both)}, notes)


def adaptation(options: Options) -> Iterator[Row]:
    """An adaptation step, against a supervised one on as many images plus the teacher's pass"""
    return (_step_row(options, size) for size in options.sizes)


def memories(options: Options) -> Iterator[Row]:
    """A prediction with the memory chosen, against one with the domain given"""
    size = options.sizes[0]
    cfg, picture = config("resnet18_queries.yaml", options, size, {}), scenes.picture(options, size)
    for count in (1, 20):
        network = build_network(cfg, CITYSCAPES).eval()
        image = Predictor(cfg, network).image(picture)
        network.domains.add_domain("source", [image // 50])
        for number in range(count, 0, -1):
            network.domains.add_domain(
                str(number), [image // number], network.new_memory(MemorySpec(rank=12))
            )
        network.to(options.device)
        sides = {"chosen": Predictor(cfg, network), "given": Predictor(cfg, network, "1")}
        many = replace(options, repeats=10 * options.repeats)
        timings = {name: timed(partial(p.label, picture), many) for name, p in sides.items()}
        choosing = timed(partial(network.domain_of, image), many).median
        notes = {"choosing alone": f"{choosing:.1f} ({choosing / timings['given'].median:.1%})"}
        yield Row(f"{scenes.title(size)}, {count} targets", timings, notes)
