import copy
from dataclasses import replace

import pytest
import torch
from detectron2.utils import comm
from detectron2.utils.events import EventStorage

from tests.helpers import (
    CAR,
    KEEP_UNSURE,
    SKY,
    noise,
    same_state,
    tiny_config,
    tiny_network,
    trainer_for,
)
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.data.loading.stages import build_stages
from unida_d2.engine.adaptation_model import AdaptationModel
from unida_d2.engine.hooks.empty_labels import PATIENCE
from unida_d2.methods.self_training.frozen_features import FrozenFeatures

PAPER = {
    "UDA.HMC.DISTANCE": "l1",
    "UDA.HMC.CENTROIDS_FROM": "target",
    "UDA.HMC.CENTROID_EMA_SPAN": 0.25,
    "UDA.HMC.POOL": "features",
    "UDA.HMC.GROW": "union",
    "UDA.HMC.FILL": False,
    "UDA.HMC.KEEP_SHARE": 0.5,
}


ALONE = {"UDA.METHODS": "self_training"}  # it does not wait for restyling


def started(settings, head="mask_decoder"):
    settings = {**KEEP_UNSURE, "UDA.SOURCE_ITERS": 0, "SOLVER.MAX_ITER": 40, **settings}
    cfg = tiny_config({**ALONE, **settings})
    model, (stage,) = (
        AdaptationModel(cfg, tiny_network(head, settings)).train(),
        build_stages(cfg),
    )
    (method,) = model.methods.values()
    method.start_stage(model.network, stage)
    return model, method, stage, TrainLoader(cfg, [stage])[0]


@pytest.mark.parametrize("head", ["centers", "mask_decoder", "detr"])
def test_the_teacher_is_untouched_by_training_mode(head, data):
    filled = {"UDA.HMC.FILL_MAX_THING_PROB": 1}  # untrained, detr has no mask of its own
    model, method, stage, batch = started(
        {**data, **filled, "MODEL.UNIDAFORMER.DROPOUT": 0.5}, head
    )
    before = copy.deepcopy(method.teacher.state_dict())
    first, second = (
        method.intermediate_labels(batch.samples["target"][0], None)["HMC_pixel"] for _ in range(2)
    )
    assert len(first)
    assert torch.equal(first.ids, second.ids)
    with EventStorage():
        losses = model(batch, stage)
    sum(losses.values()).backward()
    assert losses["loss_dice_target"] > 0
    assert same_state(before, method.teacher.state_dict())
    assert all(p.grad is None for p in method.parameters())


def test_the_teacher_is_a_moving_average(data):
    model, method, stage, _ = started(data)
    before = method.teacher.head.classifier.bias.clone()
    model.network.head.classifier.bias.data += 1
    method.finish_step(model.network, stage)
    assert torch.allclose(method.teacher.head.classifier.bias, before + 1 / (0.25 * 40), atol=1e-6)


def test_the_network_runs_once_per_step(data):
    model, _, stage, batch = started(data)
    passes = []
    model.network.backbone.register_forward_hook(
        lambda _, inputs, out: passes.append(len(inputs[0]))
    )
    with EventStorage():
        model(batch, stage)
    assert passes == [2]


def test_a_teacher_that_keeps_nothing_is_harmless_and_reported(data, tmp_path, caplog):
    values = {**data, **ALONE, "UDA.SELF_TRAINING.THRESHOLD": 1, "UDA.HMC.STAGES": ()}
    trainer = trainer_for(
        {**values, "UDA.SOURCE_ITERS": 1, "SOLVER.MAX_ITER": PATIENCE + 3}, tmp_path
    )
    trainer.train()
    losses = [x for name, x in trainer.storage.histories().items() if name.endswith("_target")]
    assert {value for loss in losses for value, _ in loss.values()} == {0}
    assert sum("No pseudo-labels" in message for message in caplog.messages) == 1


@pytest.mark.parametrize(("steps", "cached"), [(3, 0), (4, 3)])
def test_features_are_cached_only_if_an_epoch_follows(steps, cached, data, tmp_path):
    values = {**data, **ALONE, "UDA.SOURCE_ITERS": 1, "SOLVER.MAX_ITER": 1 + steps}
    trainer = trainer_for(values, tmp_path)
    trainer.train()
    assert len(trainer.adaptation.methods["self_training"].calibrator.frozen.cache) == cached


def test_the_ranks_share_the_limit_of_the_cache(monkeypatch):
    monkeypatch.setattr(comm, "get_world_size", lambda: 4)
    cfg = tiny_config({"UDA.HMC.FROZEN.CACHE_MB": 8})
    assert FrozenFeatures(cfg).cache_bytes == 2 * 2**20


@pytest.mark.parametrize("features", ["teacher", "frozen"])
def test_the_papers_settings_start_and_move_the_centroids(features, data):
    model, method, stage, batch = started({**data, **PAPER, "UDA.HMC.FEATURES": features})
    centroids = method.calibrator.centroids
    before = centroids.means.clone()
    assert centroids.seen.any()
    with EventStorage():
        model(batch, stage)
    assert torch.equal(centroids.means, before)
    method.finish_step(model.network, stage)
    assert centroids.means.isfinite().all()
    assert not torch.equal(centroids.means, before)


def test_frozen_features_are_capped_cached_and_not_stored():
    features = FrozenFeatures(
        tiny_config({"UDA.HMC.FROZEN.MAX_PATCHES": 200, "UDA.HMC.FROZEN.CACHE_MB": 1})
    )
    features.fit([noise()])
    assert features(noise(64, 96)).shape == (16, 8, 12)
    assert features(noise(400, 800)).shape == (16, 10, 20)
    assert torch.equal(features(noise(), "a", keep=True), features(noise(seed=1), "a"))
    features.cached_bytes = 2**20
    assert torch.equal(features(noise(), "b", keep=True), features(noise(), "a"))
    assert list(features.cache) == ["a"]
    assert list(features.state_dict()) == ["centre", "components"]


@pytest.mark.parametrize(("suspected", "doubt"), [(CAR, 0.2), (CAR, 1.0), (SKY, 0.2)])
def test_hmc_fills_a_gap_unless_a_thing_may_be_in_it(suspected, doubt, data):
    settings = {**data, "UDA.HMC.STAGES": ("superpixel",), "UDA.HMC.FILL_MAX_THING_PROB": doubt}
    _, method, _, batch = started(settings)
    method.teacher.head.dense_classifier.bias[suspected] += 50
    (prediction,) = method.predict(batch.samples["target"][:1], None)
    ids = torch.ones(prediction.label.size)
    ids[::4, ::4] = 0
    gappy = replace(prediction, label=prediction.label.of(ids, [SKY]))
    label = method.calibrator(gappy, batch.samples["target"][0], False).label()
    if (suspected, doubt) == (CAR, 0.2):
        assert torch.equal(label.ids, gappy.label.ids)
    else:
        assert (label.ids == 0).sum() < (ids == 0).sum() / 10
