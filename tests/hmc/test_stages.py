from dataclasses import replace
from itertools import permutations

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.reference_hmc import ReferenceHMC, masks_of
from tests.helpers import CAR, CLASSES, PERSON, ROAD, SKY, noise, street
from unida_d2.hmc import STAGES, Centroids, Evidence, Rules, calibrate, class_examples
from unida_d2.structures import PanopticLabel

ISTHING = torch.tensor(CLASSES.isthing)
ORDERS = [order for n in (1, 2, 3) for order in permutations(STAGES, n)]
PAPER = Rules(pool_features=True, union=True, keep_share=0.5, fill=False)


def blobs(count, size):
    return F.interpolate(torch.randn(1, count, 4, 5), size, mode="bilinear")[0].argmax(0)


@pytest.mark.parametrize(("rules", "distance"), [(Rules(), "mahalanobis"), (PAPER, "l1")])
@pytest.mark.parametrize("stages", ORDERS, ids="-".join)
@given(seed=st.integers(0, 9999), masks=st.integers(0, 9), classes_seen=st.integers(3, 4))
def test_equals_the_per_mask_equations(stages, rules, distance, seed, masks, classes_seen):
    torch.manual_seed(seed)
    probs = (2 * torch.randn(masks, 4)).softmax(1)
    label = PanopticLabel.of(blobs(masks + 1, (37, 50)), probs.argmax(1), probs=probs).drop_empty()
    cells = blobs(classes_seen, (6, 7))
    vectors = torch.randn(4, 5)[cells] + torch.randn(6, 7, 5)
    centroids = Centroids(4, 5, distance)
    centroids.start([(vectors.flatten(0, 1), cells.flatten())])
    evidence = Evidence(noise(37, 50, seed), vectors.permute(2, 0, 1), centroids, ISTHING, rules)

    ours = masks_of(calibrate(label, evidence, stages))
    reference = ReferenceHMC(
        evidence.features.numpy(), evidence.superpixels.numpy(), centroids, CLASSES.isthing, rules
    )
    theirs = reference(masks_of(label), stages)
    assert sorted((m.number, m.pixels.tobytes()) for m in ours) == sorted(
        (m.number, m.pixels.tobytes()) for m in theirs
    )


def evidence_of(truth, rules=None):
    """Picture and features that show `truth` plainly. No person has been seen."""
    planes = F.one_hot(truth.paint(truth.classes, 0), 4).permute(2, 0, 1)
    centroids = Centroids(4, 4)
    centroids.start([class_examples(truth, planes.float(), per_mask=False)])
    return Evidence(planes[:3].byte() * 255, planes.float(), centroids, ISTHING, rules or Rules())


def predicted(ids, classes):
    return PanopticLabel.of(ids, classes, probs=F.one_hot(torch.tensor(classes), 4) * 0.6 + 0.1)


def test_region_corrects_a_class():
    label = calibrate(predicted(street().ids, [SKY, ROAD, ROAD]), evidence_of(street()), ["region"])
    assert label.classes.tolist() == [SKY, ROAD, CAR]


def test_superpixel_grows_into_a_gap():
    ids = street().ids
    ids[10:12] = 0
    label = calibrate(predicted(ids, [SKY, ROAD, CAR]), evidence_of(street()), ["superpixel"])
    assert torch.equal(label.ids, street().ids)


@pytest.mark.parametrize(("radius", "lost"), [(0, 3), (1, 2), (3, 0)])
def test_a_class_that_wins_within_the_radius_is_kept(radius, lost):
    truth = PanopticLabel.of(1 + (torch.arange(32)[:, None] >= 16).expand(32, 32), [SKY, ROAD])
    ids = truth.ids.clone()
    ids[16:19] = 1
    evidence = evidence_of(truth, Rules(fill=False, keep_radius=radius))
    label = calibrate(predicted(ids, [SKY, ROAD]), evidence, ["pixel"])
    assert (label.ids == 0).sum() == 32 * lost


@pytest.mark.parametrize("fill", [False, True])
def test_a_car_emptied_by_the_vote_is_no_target_and_feeds_no_centroid(fill):
    ids, evidence = street().ids, evidence_of(street(), Rules(fill=fill))
    ids[50:60, 60:80] = 4
    label = calibrate(predicted(ids, [SKY, ROAD, CAR, CAR]), evidence, ["pixel"])
    assert label.classes.tolist() == [SKY, ROAD, CAR]
    assert (label.ids[50:60, 60:80] == (2 if fill else 0)).all()
    assert class_examples(label, evidence.features, per_mask=True)[1].tolist() == [SKY, ROAD, CAR]


@pytest.mark.parametrize("rules", [Rules(), replace(PAPER, union=False)])
def test_an_unseen_class_attracts_nothing_and_vetoes_nothing(rules):
    ids, evidence = street().ids, evidence_of(street(), rules)
    ids[5, 70] = 4  # one pixel, smaller than a feature cell
    evidence = replace(evidence, features=F.avg_pool2d(evidence.features, 4))
    label = calibrate(predicted(ids, [SKY, ROAD, CAR, PERSON]), evidence)
    assert label.classes.tolist() == [SKY, ROAD, CAR, PERSON]
    assert label.areas()[3] == 1
    assert not (evidence.nearest == PERSON).any()


def test_without_any_centroid_nothing_changes():
    label = predicted(street().ids, [SKY, ROAD, CAR])
    result = calibrate(label, replace(evidence_of(street()), centroids=Centroids(4, 4)))
    assert torch.equal(result.ids, label.ids)
    assert torch.equal(result.classes, label.classes)
