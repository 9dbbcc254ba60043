import pickle

import pytest
import torch
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from tests.helpers import (
    CLASSES,
    FLOAT32,
    NETWORKS,
    VIT,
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
    settings = {**NETWORKS["panoptic_fpn"], **GREY, **FLOAT32, "INPUT.FORMAT": "L"}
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


CAFFE = {
    "INPUT.FORMAT": "BGR",
    "MODEL.PIXEL_MEAN": [103.53, 116.28, 123.675],
    "MODEL.PIXEL_STD": [1.0, 2.0, 3.0],
}
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
HALF = [0.5] * 3, [0.5] * 3
RESNET = {"UDA.TIMM.NAME": "resnet18.a1_in1k"}


def input_of(network, layer, image):
    seen = []
    network.get_submodule(layer).register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    network.run([image])
    return seen[0][0]


@pytest.mark.parametrize("keys", [{}, CAFFE, GREY], ids=["imagenet", "caffe", "grey"])
@pytest.mark.parametrize(
    ("settings", "layer", "expected"),
    [
        (RESNET, "backbone.model", IMAGENET),
        ({}, "backbone.model", HALF),
        ({**RESNET, **VIT}, "backbone.detail.model", IMAGENET),
        ({**RESNET, **VIT}, "backbone.vit.patch_embed.proj", HALF),
        (NETWORKS["eomt"], "backbone.vit.patch_embed.proj", HALF),
        (NETWORKS["deeplab"], "backbone", HALF),
    ],
)
def test_each_timm_model_gets_rgb_with_its_own_normalisation(settings, layer, expected, keys):
    image = from_rgb(noise(), "L") if keys is GREY else noise()
    mean, std = torch.tensor(expected).view(2, 3, 1, 1)
    found = input_of(tiny_network(settings={**settings, **keys}), layer, noise())
    assert torch.allclose(found, (image / 255 - mean) / std, atol=1e-4)


def test_own_normalisation_can_be_turned_off_and_has_no_state():
    on, off = (
        tiny_network(settings={**CAFFE, "UDA.TIMM.OWN_NORMALIZATION": own}) for own in (True, False)
    )
    assert torch.equal(input_of(off, "backbone.model", noise()), off.batch([noise()])[0][0])
    assert on.state_dict().keys() == off.state_dict().keys()


def test_input_that_differs_only_by_rounding_is_passed_on_untouched():
    rounded = {"MODEL.PIXEL_MEAN": [123.7, 116.3, 103.5], "MODEL.PIXEL_STD": [58.4, 57.1, 57.4]}
    network = tiny_network(settings={**RESNET, **rounded})
    batch, _ = network.batch([noise()])
    assert network.backbone.convert_input(batch) is batch


@pytest.mark.parametrize("kind", ["mask_decoder", "eomt", "deeplab"])
def test_the_conversion_from_bgr_exports_to_onnx(kind, data, tmp_path):
    trainer_for({**data, **NETWORKS[kind], **CAFFE, "UDA.TARGETS": ()}, tmp_path / "run").train()
    assert main(["export", str(tmp_path / "run"), "--output", str(tmp_path / "m.onnx")]) == 0
