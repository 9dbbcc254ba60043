"""The estimate's parts, on labels and numbers made by hand."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import CAR, CLASSES, PERSON, ROAD, SKY, noise, street
from unida_d2.estimation.degradations import degrade
from unida_d2.estimation.estimator import to_estimate
from unida_d2.estimation.formula import fit_formula
from unida_d2.estimation.frozen_classifier import fit_classifier
from unida_d2.estimation.signals import Observation, Signals, measure
from unida_d2.evaluation.estimate import Estimate, clearly_worse, compare, ranks

COUNT = len(CLASSES)
shares = st.lists(st.floats(0, 1), min_size=COUNT, max_size=COUNT)
estimates = st.builds(Estimate, st.none() | st.floats(0, 100), st.floats(2, 25))


def signals(consistency, confidence=1.0, frozen=1.0, segments=20, pictures=20):
    values = (segments, consistency, confidence, frozen)
    return Signals(pictures, *(torch.tensor(x).double().expand(COUNT) for x in values))


def fitted(*pairs):
    truths = [torch.full((COUNT,), pq).double() for _, pq in pairs]
    return fit_formula([signals(consistency) for consistency, _ in pairs], truths)


def estimate(found, formula, frequencies=(1, 1, 1, 1)):
    return to_estimate(found, formula, frequencies, CLASSES.names)


def test_the_formula_follows_the_source():
    formula = fitted((1.0, 0.8), (0.64, 0.64), (0.25, 0.4))
    assert formula.power == 1 and formula.error < 1e-6
    assert estimate(signals(0.49), formula).pq == pytest.approx(56)
    assert fitted((1.0, 0.9), (0.64, 0.46), (0.25, 0.11)).power > 1


def test_it_cannot_tell_if_the_signals_do_not_follow_pq():
    result = estimate(signals(0.5), fitted((0.9, 0.95), (0.9, 0.1), (0.9, 0.0)))
    assert (result.pq, result.low, result.high) == (None, 0, 100) and "margin" in result.note


def test_a_class_that_is_never_found_counts_as_zero_if_it_is_common():
    formula, found = fitted((1.0, 0.8)), signals(1.0, segments=[9, 9, 9, 0])
    assert estimate(found, formula).pq == pytest.approx(60)
    assert estimate(found, formula, (1, 1, 1, 0)).pq == pytest.approx(80)
    assert "person" not in estimate(found, formula).classes
    nothing = estimate(signals(0.0, segments=0), formula)
    assert nothing.pq == 0 and "finds nothing" in nothing.note


@given(shares, shares, shares, shares, st.integers(4, 64))
def test_worse_signals_never_raise_the_estimate(consistency, confidence, frozen, loss, pictures):
    formula = fitted((1.0, 0.8), (0.64, 0.6), (0.25, 0.4))
    good = signals(consistency, confidence, frozen, pictures=pictures)
    best = estimate(good, formula)
    assert all(0 <= x.low <= x.pq <= x.high <= 100 for x in (best, *best.classes.values()))
    for name in ("consistency", "confidence", "frozen"):
        worse = replace(good, **{name: getattr(good, name) * torch.tensor(loss)})
        assert estimate(worse, formula).pq <= best.pq + 1e-9


def test_frozen_features_expose_a_model_that_is_sure_consistent_and_wrong():
    truth = street()
    features = F.one_hot(truth.class_map(4), COUNT).float()
    classifier = fit_classifier([features], [truth], COUNT)

    def seen(classes):
        label = replace(truth, classes=torch.tensor(classes))
        return measure([Observation(label, label, features)] * 20, COUNT, classifier)

    right, swapped = seen([SKY, ROAD, CAR]), seen([ROAD, SKY, PERSON])
    formula = fit_formula([right], [torch.tensor([1, 1, 1, torch.nan]).double()])
    assert right.consistency.sum() == swapped.consistency.sum()
    assert estimate(right, formula, (1, 1, 1, 0)).low > 90
    assert estimate(swapped, formula, (1, 1, 1, 0)).high < 25


def test_a_segment_that_only_the_second_view_has_is_a_disagreement():
    full = street()
    without_car = full.select(full.classes != CAR)
    pairs = [(full, full)] * 4, [(without_car, full)] * 4
    same, both = (
        measure([Observation(*pair, None) for pair in each], COUNT, None).consistency[CAR]
        for each in (pairs[0], pairs[0] + pairs[1])
    )
    assert (same, both) == (4 / 5, 4 / 7)


@given(st.integers(0, 30), st.integers(1, 40), st.integers(1, 40))
def test_degradations_depend_only_on_the_position(position, height, width):
    image = noise(height, width)
    result = degrade(image, position)
    assert (result.shape, result.dtype) == (image.shape, torch.uint8)
    assert torch.equal(result, degrade(image, position))
    assert torch.equal(degrade(noise(), position), noise()) == (position % 3 == 0)


def test_close_runs_share_a_rank():
    found = {"a": 30, "b": None, "c": 50, "d": 49}
    ranking = ranks({name: Estimate(pq, 6) for name, pq in found.items()})
    assert list(ranking.items()) == [("c", 1), ("d", 1), ("a", 3), ("b", None)]


@given(estimates, estimates)
def test_comparisons_are_symmetric_and_survive_storing(first, second):
    opposite = {"better": "worse", "worse": "better", "tie": "tie", "unknown": "unknown"}
    assert compare(second, first) == opposite[compare(first, second)]
    assert not clearly_worse(first, second) or compare(first, second) == "worse"
    stored = (Estimate.from_dict(x.to_dict()) for x in (first, second))
    assert compare(*stored) == compare(first, second)
