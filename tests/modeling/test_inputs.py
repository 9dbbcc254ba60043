import pickle

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from tests.helpers import (
    CLASSES,
    NETWORKS,
    noise,
    street,
    tiny_config,
    tiny_network,
    trainer_for,
)
from unida_d2.cli.main import main
from unida_d2.data.io.images import read_picture
from unida_d2.inference.predictor import Predictor
from unida_d2.modeling.wrappers.panoptic_fpn import with_class_counts
from unida_d2.structures import from_rgb
from unida_d2.utils.errors import UserError

GREY = {"MODEL.PIXEL_MEAN": [110.0], "MODEL.PIXEL_STD": [57.0]}


@pytest.fixture(autouse=True)
def storage():
    with EventStorage():
        yield


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize(
    "settings",
    [GREY, {**GREY, "INPUT.FORMAT": "L"}, {"INPUT.FORMAT": "L"}],
    ids=["mean", "both", "L"],
)
def test_grey_input_trains_and_ignores_colour(kind, settings):
    network, grey = tiny_network(kind, settings), from_rgb(noise(), "L")
    image = from_rgb(noise(), network.image_format)
    total = sum(network([{"image": image, "label": street()}]).values())
    total.backward()
    assert total.isfinite() and total > 0
    network.eval()
    assert network([{"image": image}])[0]["panoptic_seg"][0].shape == (64, 96)
    logits = (network.run([x]).dense_logits()[0] for x in (noise(), grey.expand(3, -1, -1)))
    assert torch.equal(*logits)


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_grey_model_adapts_predicts_and_exports(kind, data, tmp_path):
    trainer_for({**data, **NETWORKS[kind], **GREY}, tmp_path / "run").train()
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    assert Predictor.from_run(tmp_path / "run").label(picture).size == (64, 96)
    file = tmp_path / ("m.pkl" if kind == "panoptic_fpn" else "m.onnx")
    assert main(["export", str(tmp_path / "run"), "--output", str(file)]) == 0
    if kind == "panoptic_fpn":
        stem = pickle.loads(file.read_bytes())["model"]["backbone.bottom_up.stem.conv1.weight"]
        assert stem.shape[1] == 1


def test_a_stock_one_channel_panoptic_fpn_gives_the_same_logits():
    settings = {**NETWORKS["panoptic_fpn"], **GREY, "INPUT.FORMAT": "L"}
    ours = tiny_network(settings=settings).eval()
    stock = build_model(with_class_counts(tiny_config(settings), CLASSES)).eval()
    ours.load_state_dict(stock.state_dict())
    with torch.no_grad():
        expected = stock([{"image": from_rgb(noise(), "L")}])[0]["sem_seg"]
        assert torch.allclose(ours.run([noise()]).pixel_logits()[0][0], expected, atol=1e-4)


@pytest.mark.parametrize("kind", ["mask_decoder", "panoptic_fpn"])
@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"MODEL.PIXEL_MEAN": [1.0, 2.0]}, "PIXEL_MEAN has 2 values"),
        ({"MODEL.PIXEL_MEAN": [1.0]}, "PIXEL_STD has 3 values, but MODEL.PIXEL_MEAN has 1"),
        ({"MODEL.PIXEL_STD": [1.0] * 4}, "PIXEL_STD has 4 values"),
        ({"MODEL.PIXEL_STD": [0.0] * 3}, "PIXEL_STD must not be 0"),
        ({"INPUT.FORMAT": "HSV"}, "INPUT.FORMAT"),
    ],
)
def test_unusable_input_keys_are_refused(kind, settings, message):
    with pytest.raises(UserError, match=message):
        tiny_network(kind, settings)


@pytest.mark.parametrize("kind", NETWORKS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_training_keeps_the_callers_float16_autocast(kind, precision):
    network, types = tiny_network(kind, {"UDA.PRECISION": precision}), set()
    for module in network.modules():
        if isinstance(module, torch.nn.Conv2d):
            module.register_forward_hook(lambda *call: types.add(call[2].dtype))
    with torch.autocast("cpu", torch.float16):
        losses = network([{"image": noise(), "label": street()}] * 2)
    sum(losses.values()).backward()
    assert types == {torch.float16}
    assert all(loss.dtype == torch.float32 and loss.isfinite() for loss in losses.values())
