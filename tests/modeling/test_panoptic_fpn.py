from dataclasses import replace

import pytest
import torch
from detectron2.data import DatasetCatalog
from detectron2.data.datasets import register_coco_panoptic_separated
from detectron2.modeling import build_model
from detectron2.utils.events import EventStorage

from tests.helpers import (
    CAR,
    CLASSES,
    FLOAT32,
    KEEP_UNSURE,
    NETWORKS,
    ROAD,
    SKY,
    noise,
    street,
    tiny_config,
    tiny_network,
    trainer_for,
    write_dataset,
)
from unida_d2.modeling.wrappers.panoptic_fpn import instances, with_class_counts
from unida_d2.structures import Classes, PanopticLabel
from unida_d2.utils.errors import UserError

FPN = NETWORKS["panoptic_fpn"]
CASCADE = {
    "MODEL.ROI_HEADS.NAME": "CascadeROIHeads",
    "MODEL.ROI_BOX_HEAD.CLS_AGNOSTIC_BBOX_REG": True,
}


@pytest.fixture(autouse=True)
def storage():
    with EventStorage():
        yield


@pytest.mark.parametrize("settings", [{}, CASCADE])
def test_predictions_are_those_of_the_stock_model(settings):
    settings = {**FPN, **KEEP_UNSURE, **FLOAT32, **settings}
    settings |= {"MODEL.PANOPTIC_FPN.COMBINE.STUFF_AREA_LIMIT": 1}
    ours, image = tiny_network(settings=settings), noise()
    with torch.no_grad():
        for _ in range(30):  # until BatchNorm's statistics fit
            ours.run([image]).dense_logits()
        ours.roi_heads.mask_head.predictor.weight.mul_(1000)
    stock = build_model(with_class_counts(tiny_config(settings), CLASSES)).eval()
    stock.load_state_dict(ours.eval().state_dict())
    with torch.no_grad():
        ids, segments = stock([{"image": image.flip(0)}])[0]["panoptic_seg"]
    classes = [
        [CAR, 3][s["category_id"]] if s["isthing"] else [0, SKY, ROAD][s["category_id"]]
        for s in segments
    ]
    expected, label = PanopticLabel.of(ids, classes).drop_empty(), ours.predict(image, (64, 96))
    assert len({s["isthing"] for s in segments}) == 2
    assert torch.equal(label.classes, expected.classes)
    assert (label.ids == expected.ids).float().mean() > 0.999
    assert torch.allclose(label.scores()[:1], torch.tensor(segments[0]["score"]), atol=1e-5)


@pytest.mark.parametrize("settings", [{}, CASCADE])
@pytest.mark.parametrize("label", [street(), PanopticLabel.of(torch.zeros(64, 96), [])])
def test_losses_are_finite_and_an_unknown_image_teaches_nothing(label, settings):
    network = tiny_network(settings={**FPN, **settings})
    losses = network.run([noise()]).losses([label])
    sum(losses.values()).backward()
    assert all(loss.isfinite() for loss in losses.values())
    assert all(bool(loss) == bool(len(label)) for name, loss in losses.items() if "reg" not in name)


@pytest.mark.parametrize("hidden", ["unknown", "crowd"])
def test_nothing_is_learnt_as_background_where_the_label_does_not_know(hidden, monkeypatch):
    ids = street(128, 192).ids
    ids[:, 96:] = 0 if hidden == "unknown" else 4
    label = PanopticLabel.of(ids, [SKY, ROAD, CAR, CAR], crowd=torch.arange(4) == 3).drop_empty()
    network, seen = tiny_network(settings={**FPN, "MODEL.RPN.POST_NMS_TOPK_TRAIN": 200}), {}
    rpn, box_losses = network.proposal_generator, network.roi_heads.box_predictor.losses
    rpn_losses = rpn.losses

    def spy_rpn(anchors, logits, kinds, *more):
        seen["anchors"] = torch.cat([a.tensor for a in anchors])[kinds[0] == 0]
        return rpn_losses(anchors, logits, kinds, *more)

    def spy_boxes(predictions, proposals):
        seen["proposals"] = proposals[0].proposal_boxes.tensor[proposals[0].gt_classes == 2]
        return box_losses(predictions, proposals)

    monkeypatch.setattr(rpn, "losses", spy_rpn)
    monkeypatch.setattr(network.roi_heads.box_predictor, "losses", spy_boxes)
    output = network.run([noise(128, 192)])
    output.semantic.retain_grad()
    sum(output.losses([label]).values()).backward()
    for boxes in seen.values():
        left, right = boxes[:, 0::2].clamp(0, 192).unbind(1)
        assert len(boxes) and ((right - 96) / (right - left) < 0.35).all()
    assert output.semantic.grad[..., :23].any()
    assert output.semantic.grad[..., 25:].any() == (hidden == "crowd")  # known to be things


def test_unknown_pixels_in_a_box_are_no_part_of_its_mask_loss():
    ids = street().ids
    ids[26:36, 8:20] = 0  # a hole in the car
    network, logits = tiny_network(settings=FPN), []
    truth = instances.Truth(replace(street(), ids=ids), network.thing_numbers)
    found = truth.instances
    found.proposal_boxes = found.gt_boxes
    network.roi_heads.mask_head.predictor.register_forward_hook(
        lambda *call: logits.append(call[2])
    )
    levels = network.run([noise()]).levels
    with network.autocast():
        loss = instances._mask_loss(network.roi_heads, levels, [found], [truth])
    (gradient,) = torch.autograd.grad(loss, logits)
    assert not gradient[0, 0, 8:18, 8:20].any() and (gradient[0, 0, :5] < 0).all()


def test_class_counts_come_from_the_data():
    assert tiny_network(settings={**FPN, "MODEL.ROI_HEADS.NUM_CLASSES": 2}).dense_widths == [3]
    with pytest.raises(UserError, match=r"SEM_SEG_HEAD.NUM_CLASSES is 7, but the data needs 3"):
        tiny_network(settings={**FPN, "MODEL.SEM_SEG_HEAD.NUM_CLASSES": 7})
    with pytest.raises(UserError, match="needs a thing class"):
        tiny_network(settings=FPN, classes=Classes(CLASSES[:1]))


def test_a_stock_config_adapts_from_a_separated_dataset_with_sgd(data, tmp_path):
    root = write_dataset(tmp_path / "set", [street()])
    paths = f"{root}/images", f"{root}/panoptic", f"{root}/panoptic.json"
    register_coco_panoptic_separated("mine", {}, *paths, "unread", "unread.json")
    values = {**data, **FPN, "DATASETS.TRAIN": "mine_separated", "DATASETS.TEST": "mine_separated"}
    try:
        trainer = trainer_for(values, tmp_path / "run")
        assert trainer.train()["mine_separated"]["scored"]["model"] == "teacher after step 4"
        assert isinstance(trainer.optimizer, torch.optim.SGD)
    finally:
        for name in ("mine_separated", "mine_stuffonly"):
            DatasetCatalog.remove(name)


def three_cars(*weights):
    ids = street(64, 128).ids.clamp(max=2)
    for row, (left, side) in enumerate([(4, 20), (40, 30), (80, 44)], 3):
        ids[10 : 10 + side, left : left + side] = row
    weights = torch.tensor([1.0, 1.0, *weights])
    return PanopticLabel.of(ids, [SKY, ROAD, CAR, CAR, CAR], weights=weights)


def instance_losses(output, *labels):
    torch.manual_seed(0)
    losses = output.losses(labels)
    return torch.stack([losses[name] for name in sorted(losses) if name != "loss_sem_seg"])


GIOU = {"MODEL.RPN.BBOX_REG_LOSS_TYPE": "giou", "MODEL.ROI_BOX_HEAD.BBOX_REG_LOSS_TYPE": "giou"}
REFINED = {"MODEL.ROI_BOX_HEAD.TRAIN_ON_PRED_BOXES": True, "MODEL.RPN.LOSS_WEIGHT": 2.0}


@pytest.mark.parametrize("settings", [{}, CASCADE, GIOU, REFINED])
def test_each_object_has_its_own_weight_in_the_instance_losses(settings):
    settings = {**FPN, **settings, "MODEL.ROI_HEADS.BATCH_SIZE_PER_IMAGE": 64}
    output = tiny_network(settings=settings).run([noise(64, 128)] * 2)
    no_things = PanopticLabel.of(torch.ones(64, 128), [SKY])

    def at(*weights):
        return instance_losses(output, three_cars(*weights), no_things)

    none, each = at(0, 0, 0), [at(*row) for row in torch.eye(3).tolist()]
    assert (each[0] != each[2]).all()
    # With all weights 1 the stock losses run, so this also compares ours with them.
    assert torch.allclose(none + sum(x - none for x in each), at(1, 1, 1), rtol=1e-4, atol=1e-6)


def test_cascade_heads_give_the_mean_probabilities_of_their_stages():
    network = tiny_network(settings={**FPN, **CASCADE})
    stages = torch.tensor([[0.6, 0.3, 0.1], [0.5, 0.2, 0.3], [0.7, 0.1, 0.2]])
    for predictor, probs in zip(network.roi_heads.box_predictor, stages, strict=True):
        predictor.cls_score.weight.data.zero_()
        predictor.cls_score.bias.data = probs.log()
    network.roi_heads.mask_head.predictor.bias.data.fill_(9)
    label = network.predict(noise(), (64, 96))
    assert label.classes[0] == CAR
    assert label.probs[0].tolist() == pytest.approx([0, 0.6, 0, 0.2])
