from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import CAR, CLASSES, PERSON, ROAD, SKY, noise, street, tiny_network
from unida_d2.evaluation.quality import Tally
from unida_d2.modeling.unidaformer.centers import grouping
from unida_d2.modeling.unidaformer.centers.maps import CellMaps
from unida_d2.modeling.unidaformer.centers.outlines import enlarge_ids
from unida_d2.structures import UNKNOWN, PanopticLabel, enlarge


@pytest.fixture(scope="module")
def head():
    return tiny_network("centers").head


def ideal(label, sure=10.0):
    """The maps of a head that knows `label`."""
    rows = label.ids[2::4, 2::4] - 1
    y, x = torch.meshgrid(*(4.0 * torch.arange(n) + 2 for n in rows.shape), indexing="ij")
    left, top, right, bottom = label.boxes()[rows].unbind(2)
    offsets = torch.stack([x - left, y - top, right - x, bottom - y]).clamp(min=0.5)
    off_centre = (offsets[:2] - offsets[2:]).abs().sum(0) / offsets.sum(0)
    logits = sure * F.one_hot(label.classes[rows], 4).permute(2, 0, 1)
    return CellMaps(label.size, torch.cat([logits, 3 - 6 * off_centre[None], (offsets / 16).log()]))


def scores(truth, predicted):
    tally = Tally(4)
    tally.add(truth, predicted)
    return tally.panoptic(CLASSES.names, CLASSES.isthing)


def touching_squares(rows, columns, side=12):
    ids = torch.arange(1, rows * columns + 1).view(rows, columns)
    ids = ids.repeat_interleave(side, 0).repeat_interleave(side, 1)
    return PanopticLabel.of(ids, [CAR] * (rows * columns))


def test_hundreds_of_touching_things_come_apart(head):
    truth = touching_squares(20, 30)
    found = scores(truth, head.predict(ideal(truth), truth.size, None))
    assert (found["TP"], found["FP"], found["FN"]) == (600, 0, 0)
    assert found["SQ"] > 90


def test_no_more_things_are_found_than_the_limit():
    head = tiny_network("centers", {"MODEL.UNIDAFORMER.CENTERS.MAX_THINGS": 7}).head
    truth = touching_squares(4, 5)
    assert len(head.predict(ideal(truth), truth.size, None)) == 7


def test_grouping_in_parts_changes_nothing(head, monkeypatch):
    image = ideal(touching_squares(4, 5))
    whole = head.predict(image, image.size, None)
    monkeypatch.setattr(grouping, "_PAIRS_AT_ONCE", 50)
    assert torch.equal(head.predict(image, image.size, None).ids, whole.ids)


def test_a_thing_that_another_cuts_in_two_stays_one(head):
    ids = torch.ones(64, 96, dtype=torch.int64)
    ids[20:44, 8:88] = 2
    ids[8:56, 40:56] = 3
    truth = PanopticLabel.of(ids, [ROAD, CAR, PERSON])
    found = scores(truth, head.predict(ideal(truth), truth.size, None))
    assert (found["TP"], found["FP"], found["FN"]) == (3, 0, 0)


@pytest.mark.parametrize(("center", "things"), [(2.0, 2), (-0.5, 1)])
def test_a_thin_thing_stays_if_its_centre_is_sure(center, things, head):
    ids, (y, x) = (
        torch.ones(64, 96),
        torch.meshgrid(torch.arange(64), torch.arange(96), indexing="ij"),
    )
    ids[(y - x).abs() < 5], ids[4:20, 72:92] = 2, 3
    image = ideal(PanopticLabel.of(ids, [ROAD, PERSON, CAR]))
    image.maps[4, :, :17].clamp_(max=center)
    assert len(head.predict(image, image.size, None)) == 1 + things


def test_an_unsure_stuff_class_gives_its_pixels_to_the_next_best(head):
    truth = PanopticLabel.of(torch.ones(64, 96), [ROAD])
    image = ideal(truth)
    image.maps[SKY, :4, :4] = 10.2
    label = head.predict(image, truth.size, None)
    assert label.classes.tolist() == [ROAD] and label.ids.all()
    image.maps[SKY, :4, :4] = 14
    assert head.predict(image, truth.size, None).classes.tolist() == [SKY, ROAD]


def test_a_thing_without_a_centre_is_unknown_and_not_stuff(head):
    image = ideal(street())
    image.maps[4] = -9
    label = head.predict(image, image.size, None)
    assert label.classes.tolist() == [SKY, ROAD]
    assert (label.ids[24:40, 8:20] == UNKNOWN).all()


@given(*[st.integers(1, 70)] * 4, st.integers(0, 99))
def test_outlines_lie_where_interpolated_logits_cross(height, width, rows, columns, seed):
    shape = 1, -(-height // 4), -(-width // 4)
    logits = torch.randn(shape, generator=torch.Generator().manual_seed(seed))
    sizes = (height, width), (rows, columns)
    ids = enlarge_ids((logits[0] > 0).long(), logits[0].abs(), *sizes)
    expected = enlarge(logits, 4, (height, width), (rows, columns))[0]
    assert torch.equal(ids[expected.abs() > 0.01], (expected > 0).int()[expected.abs() > 0.01])


def test_the_losses_prefer_the_truth(head):
    def losses(image):
        torch.manual_seed(0)
        return head.losses([image], [touching_squares(2, 3, 32)])

    right = losses(ideal(touching_squares(2, 3, 32)))
    merged = losses(ideal(PanopticLabel.of(torch.ones(64, 96), [PERSON])))
    assert all(right[name] < merged[name] for name in right)


def test_a_crowd_teaches_its_class_but_no_centre_or_offset():
    crowd = replace(PanopticLabel.of(torch.ones(64, 96), [CAR]), crowd=torch.tensor([True]))
    losses = tiny_network("centers").run([noise()]).losses([crowd])
    assert losses["loss_dense"] > 0 and losses["loss_center"] == losses["loss_offset"] == 0


def test_unknown_pixels_teach_nothing(head):
    image = ideal(street(), sure=1.0)
    image.maps.requires_grad_()
    label = street().erase(torch.arange(96).expand(64, -1) >= 48)
    sum(head.losses([image], [label]).values()).backward()
    assert image.maps.grad[..., :12].any() and not image.maps.grad[..., 13:].any()


@pytest.mark.parametrize(
    ("key", "value", "left"),
    [("SCORE_THRESHOLD", 0.99999, []), ("CENTERS.STUFF_THRESHOLD", 0.99999, [CAR])],
)
def test_the_thresholds_drop_segments(key, value, left):
    head = tiny_network("centers", {f"MODEL.UNIDAFORMER.{key}": value}).head
    assert head.predict(ideal(street()), (64, 96), None).classes.tolist() == left


@pytest.mark.parametrize(("iou", "things"), [(0.4, 1), (0.9, 2)])
def test_centres_with_much_the_same_box_are_one_thing(iou, things):
    head = tiny_network("centers", {"MODEL.UNIDAFORMER.CENTERS.DUPLICATE_IOU": iou}).head
    image = ideal(PanopticLabel.of(torch.ones(64, 96), [CAR]))
    image.maps[4], image.maps[5, :, 12:] = -9, image.maps[5, :, 12:] - 0.5
    image.maps[4, 8, [6, 18]] = 3
    assert len(head.predict(image, image.size, None)) == things


def test_the_backbone_classifier_reaches_every_logit_and_learns():
    network = tiny_network("centers").eval()
    classifier = network.head.backbone_classifier
    before = network.run([noise()])
    sum(before.losses([street()]).values()).backward()
    assert classifier.weight.grad.abs().sum() > 0
    torch.nn.init.normal_(classifier.weight)
    after = network.run([noise()])
    assert not torch.equal(after.dense_logits()[0], before.dense_logits()[0])
    assert torch.equal(after.dense_logits()[0], after.dense_logits(with_memory=False)[0])
    assert torch.equal(after.dense_logits()[0][0].float(), after.images[0].maps[:4])
