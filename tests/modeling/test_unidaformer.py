import pytest
import torch
from detectron2.data import MetadataCatalog
from detectron2.modeling import build_model
from detectron2.utils.visualizer import Visualizer
from safetensors.torch import save_file

from tests.helpers import (
    ALL_HEADS,
    CLASSES,
    HEADS,
    KEEP_UNSURE,
    noise,
    street,
    tiny_config,
    tiny_network,
)
from unida_d2.data.io.images import read_picture
from unida_d2.evaluation.quality import Tally
from unida_d2.inference.predictor import Predictor
from unida_d2.utils.errors import UserError

BACKBONES = {
    "resnet": {
        "MODEL.BACKBONE.NAME": "build_resnet_backbone",
        "MODEL.RESNETS.DEPTH": 18,
        "MODEL.RESNETS.RES2_OUT_CHANNELS": 64,
    },
    "fpn": {
        "MODEL.BACKBONE.NAME": "build_resnet_fpn_backbone",
        "MODEL.RESNETS.OUT_FEATURES": ["res2", "res3", "res4", "res5"],
        "MODEL.FPN.IN_FEATURES": ["res2", "res3", "res4", "res5"],
    },
    "convnext": {"UDA.TIMM.NAME": "test_convnext"},
    "efficientnet": {"UDA.TIMM.NAME": "test_efficientnet", "UDA.TIMM.FROZEN_NORM": True},
    "swin": {"UDA.TIMM.NAME": "swin_tiny_patch4_window7_224"},
    "vit14": {"UDA.TIMM.NAME": "vit_small_patch14_dinov2"},
    "vit and detail": {"UDA.VIT.NAME": "test_vit"},
    "vit with registers": {"UDA.VIT.NAME": "vit_small_patch14_reg4_dinov2", "UDA.TIMM.NAME": ""},
}


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("backbone", BACKBONES)
def test_any_backbone_trains(head, backbone, data):
    model = build_model(
        tiny_config({**data, "MODEL.UNIDAFORMER.HEAD": head, **BACKBONES[backbone]})
    )
    total = sum(
        model(
            [{"image": noise(*size), "label": street(*size)} for size in ((64, 96), (70, 50))]
        ).values()
    )
    total.backward()
    assert total.isfinite()
    assert any(p.grad is not None and p.grad.any() for p in model.backbone.parameters())


@pytest.mark.parametrize("head", ALL_HEADS)
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_network_contract(head, precision):
    network, images = (
        tiny_network(head, {**KEEP_UNSURE, "UDA.PRECISION": precision}).eval(),
        [noise(), noise(128, 64)],
    )
    output = network.run(images)
    (dense,) = output.dense_logits()
    assert dense.shape == (2, 4, 32, 24)
    assert dense.requires_grad
    assert [(len(x), x.shape[1] / x.shape[2]) for x in output.features()] == [
        (network.feature_width, ratio) for ratio in (2 / 3, 2)
    ]
    (label,) = output[1:].predict(threshold=0)
    assert label.size == (128, 64)
    assert label.probs.shape == (len(label), 4)
    assert sum(output[:1].losses([street()]).values()).isfinite()
    assert torch.equal(network.run(images, torch.zeros_like).dense_logits()[0], dense)
    assert not torch.equal(network.run(images, torch.ones_like).dense_logits()[0], dense)


@pytest.mark.parametrize("head", ALL_HEADS)
def test_it_overfits_one_image(head):
    network, label = tiny_network(head, {"MODEL.UNIDAFORMER.SCORE_THRESHOLD": 0.5}), street()
    image = torch.eye(3)[label.ids - 1].permute(2, 0, 1) * 255
    optimizer = torch.optim.AdamW(network.parameters(), 0.002)
    for step in range(150):
        network.set_progress(step / 150)
        optimizer.zero_grad()
        sum(network.run([image]).losses([label]).values()).backward()
        optimizer.step()
    tally = Tally(4)
    tally.add(label, network.predict(image, label.size))
    assert tally.panoptic(CLASSES.names, CLASSES.isthing)["PQ"] > 80


def test_a_batch_of_mixed_sizes_gives_each_image_its_own_result(trained):
    model, small = (
        Predictor.from_run(trained).network,
        {"image": noise(), "height": 100, "width": 150},
    )
    alone, batched = model([small])[0], model([{"image": noise(128, 64)}, small])[1]
    assert alone["panoptic_seg"][0].shape == (100, 150)
    assert torch.equal(alone["panoptic_seg"][0], batched["panoptic_seg"][0])


def test_detectron2s_visualiser_draws_all_three_outputs(trained, data):
    picture = read_picture(f"{data['DATASETS.TRAIN']}/images/0.png")
    outputs = Predictor.from_run(trained, "cpu")(picture[..., ::-1])
    assert outputs["instances"].pred_classes.tolist()[:1] == [1]
    assert outputs["sem_seg"].shape == (4, 64, 96)
    for draw in (
        lambda v: v.draw_panoptic_seg(*outputs["panoptic_seg"]),
        lambda v: v.draw_sem_seg(outputs["sem_seg"].argmax(0)),
        lambda v: v.draw_instance_predictions(outputs["instances"]),
    ):
        drawn = draw(Visualizer(picture, MetadataCatalog.get(data["DATASETS.TRAIN"]))).get_image()
        assert (drawn != picture).any()


def test_a_detector_in_hugging_faces_format_is_loaded(tmp_path):
    donor = tiny_network("detr")
    places = {
        "model.encoder.layers.": donor.head.encoder,
        "model.decoder.layers.": donor.head.decoder,
        "model.decoder.layernorm.": donor.head.norm,
        "model.input_projection.": donor.head.input_projection,
        "model.query_position_embeddings.": donor.head.query_position_embeddings,
        "bbox_predictor.": donor.head.bbox_predictor,
        "model.backbone.conv_encoder.model.": donor.backbone.model,
    }
    stored = {
        p + k: torch.full(v.shape, 3)
        for p, part in places.items()
        for k, v in part.state_dict().items()
    }
    save_file(stored, file := tmp_path / "model.safetensors")
    settings = {"MODEL.UNIDAFORMER.DETR.PRETRAINED": file, "MODEL.UNIDAFORMER.NUM_QUERIES": 12}
    fresh = {
        k.split(".")[1]
        for k, v in tiny_network("detr", settings).named_parameters()
        if (v[:10] != 3).any()
    }
    assert fresh == {"classifier", "mask_head", "dense_classifier"}
    with pytest.raises(UserError, match="another size"):
        tiny_network("detr", {**settings, "MODEL.UNIDAFORMER.WIDTH": 64})
