import math
from types import SimpleNamespace

import pytest
import torch
from detectron2.utils.events import EventStorage

from tests.helpers import (
    KEEP_UNSURE,
    NETWORKS,
    final_state,
    noise,
    same_state,
    street,
    tiny_config,
    tiny_network,
)
from unida_d2 import Trainer
from unida_d2.checkpoint import run_folder
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.engine.adaptation_model import AdaptationModel
from unida_d2.methods import METHOD_REGISTRY
from unida_d2.methods.advent import AdvEnt
from unida_d2.methods.fda import swap_amplitudes

PARTS = {
    **KEEP_UNSURE,
    "UDA.CRST.SHARES": (0.9, 1),
    "MODEL.UNIDAFORMER.OVERLAP_THRESHOLD": 0,
    "UDA.COLOUR.TARGET_SHARE": 1,
    "UDA.SELF_TRAINING.PASTE_SHARE": 0.5,
    "UDA.SELF_TRAINING.CONFIDENCE_WEIGHTS": True,
    "UDA.SELF_TRAINING.POINT_THRESHOLD": 0.1,
    "UDA.HMC.KEEP_RADIUS": 1,
    "UDA.HMC.FILL_MAX_THING_PROB": 0.9,
}


def started(settings, network="mask_decoder"):
    settings = {
        **KEEP_UNSURE,
        "UDA.SOURCE_ITERS": 0,
        "SOLVER.MAX_ITER": 8,
        "UDA.METHODS": "self_training",
        **NETWORKS[network],
        **settings,
    }
    cfg = tiny_config({"SEED": 0, **settings})
    model, (stage,) = (
        AdaptationModel(cfg, tiny_network(network, settings)).train(),
        Trainer.build_stages(cfg),
    )
    if network == "detr":  # untrained, it has no mask at all
        model.network.head.mask_head.to_logit.bias.data.fill_(2)
    model.start_stage(stage)
    return model, stage, TrainLoader(cfg, [stage])[0]


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("method", ["fda", "advent", "crst", "daf", "fcnw", "self_training"])
def test_each_method_moves_each_network(method, network, data):
    model, stage, batch = started({**data, **PARTS, "UDA.METHODS": method}, network)
    with EventStorage():
        losses = model(batch, stage)
    own = [loss for name, loss in losses.items() if method in name or name.endswith("_target")]
    sum(own).backward()
    gradients = [p.grad for p in model.network.backbone.parameters() if p.grad is not None]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert any(gradient.any() for gradient in gradients)


@pytest.mark.parametrize(
    "methods",
    [("crst", "daf", "averaging"), ("self_training", "fda"), ("restyle", "self_training")],
)
def test_a_resumed_run_is_exact(methods, data, tmp_path):
    settings = {**data, **PARTS, "UDA.METHODS": methods, "UDA.SOURCE_ITERS": 1}
    settings |= {"SOLVER.MAX_ITER": 7, "SOLVER.CHECKPOINT_PERIOD": 4, "DATASETS.TEST": ()}
    whole = final_state(settings, tmp_path)
    (tmp_path / run_folder.FINAL).unlink()
    assert same_state(whole, final_state(settings, tmp_path, resume=True))


def test_methods_can_read_the_backbones_last_map(data):
    model, stage, batch = started(
        {**data, "MODEL.UNIDAFORMER.MASK_DECODER.BACKBONE_FEATURES": True}
    )
    (features,) = model.network.run([noise(64, 96)]).features()
    assert features.shape == (model.network.feature_width, 2, 3)
    with EventStorage():
        assert model(batch, stage)["loss_class_target"].isfinite()


@pytest.mark.parametrize("method", ["self_training", "crst", "distillation"])
def test_a_methods_copy_of_the_network_never_trains(method, data):
    model, _, _ = started({**data, "UDA.METHODS": method})
    (copy,) = (m for m in model.methods.modules() if isinstance(m, type(model.network)))
    assert model.train().network.training
    assert not any(module.training for module in copy.modules())


def test_averaging_alone_sees_no_target_and_is_the_result(data):
    model, _, batch = started({**data, "UDA.METHODS": "averaging"})
    assert {name: len(samples) for name, samples in batch.samples.items()} == {"source": 2}
    assert model.inference_network()[0] == "average"


def test_fda_swaps_low_amplitudes_and_keeps_the_rest():
    image, style = noise(50, 70) // 4 + 100, noise(50, 70, seed=1) // 4 + 60
    old, new, other = (
        torch.fft.fft2(x.float()) for x in (image, swap_amplitudes(image, style, 0.05), style)
    )
    low = (torch.fft.fftfreq(50, 1 / 50).abs() < 2.5)[:, None]
    low = low & (torch.fft.fftfreq(70, 1 / 70).abs() < 2.5)
    rounding = 80
    assert (new.abs() - other.abs())[:, low].abs().max() < rounding
    assert (new - old)[:, ~low].abs().max() < rounding


def test_advent_shows_a_map_that_sums_to_the_normalised_entropy():
    logits = torch.tensor([[0.0, 0], [0, 0], [0, -99], [0, -99]])[:, None]
    assert AdvEnt.discriminator_input(logits).sum(0)[0].tolist() == pytest.approx(
        [1, math.log(2, 4)]
    )


def test_crst_keeps_a_share_that_grows_by_the_round(data):
    model, stage, batch = started({**data, "UDA.METHODS": "crst", "UDA.CRST.SHARES": (0.1, 0.9)})
    (method,), kept = model.methods.values(), []
    for batch.step in stage.steps:
        kept.append(int((method.prepare(batch).samples["target"][0].label.ids > 0).sum()))
        model.finish_step(stage)
    assert kept == [kept[0]] * 4 + [kept[-1]] * 4
    assert kept[-1] > 2 * kept[0] + 1


def test_daf_sends_the_network_the_reverse_of_its_classifiers_gradient():
    network = tiny_network()
    method = METHOD_REGISTRY.get("daf")(tiny_config(), network)
    maps = [torch.randn(network.feature_width, 16, 24, requires_grad=True) for _ in range(2)]

    def loss(maps):
        sides = [
            SimpleNamespace(features=lambda x=x: [x], predict=lambda: [street()]) for x in maps
        ]
        return method.losses(None, dict(zip(("source", "target"), sides, strict=True)))["loss_daf"]

    before = loss(maps)
    before.backward()
    assert loss([x - 100 * x.grad for x in maps]) > before
    for weight in method.parameters():
        weight.data -= 0.01 * weight.grad
    assert loss(maps) < before
