"""Scores on test sets that annotate only things."""

import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import CAR, CLASSES, PERSON, SKY, street, write_dataset
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.catalog import labelled_records
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.structures import PanopticLabel


def scores(name, predictions, classes=CLASSES, protocol=""):
    evaluator = PanopticEvaluator(name, classes=classes, protocol=protocol)
    for record, label in zip(labelled_records(name), predictions, strict=True):
        evaluator.add(record, label)
    results = evaluator.evaluate()
    return results["panoptic_seg"] | results["sem_seg"]


def row(ids, classes, **fields):
    return PanopticLabel.of(torch.tensor([ids]), classes, **fields)


@pytest.mark.parametrize(
    ("ids", "classes", "pq", "miou"),
    [
        ([1, 1, 1, 0, 0, 0, 0, 0], [CAR], 100, 100),
        ([1, 1, 1, 0, 2, 0, 3, 0], [CAR] * 3, 50, 60),  # two false things
        ([1, 1, 1, 1, 0, 0, 0, 0], [CAR], 75, 75),
        ([1, 1, 1, 1, 1, 1, 1, 1], [CAR], 0, 37.5),
        ([1, 1, 1, 2, 2, 2, 2, 2], [CAR, SKY], 100, 100),  # the listed stuff is not scored
    ],
)
def test_the_background_counts_against_things(ids, classes, pq, miou, tmp_path):
    name = write_dataset(tmp_path, [row([1, 1, 1, 0, 0, 0, 0, 0], [CAR])])
    got = scores(name, [row(ids, classes)])
    assert (got["PQ"], got["mIoU"], got["num_classes"]) == (pq, miou, 1)
    assert "PQ-sky" not in got


def test_void_stays_void_where_stuff_is_annotated_even_for_a_model_of_things(tmp_path):
    name = write_dataset(tmp_path, [street().erase(street().ids == 1)])
    predicted = PanopticLabel.of(torch.tensor([0, 1, 0, 2])[street().ids], [0, 0])
    assert scores(name, [predicted], CLASSES.things)["PQ"] == 100


def test_a_protocol_voids_other_things_but_not_the_background(tmp_path, caplog):
    car, truck = map(CITYSCAPES.things.names.index, ("car", "truck"))
    truth = row([1, 1, 1, 2, 0], [CITYSCAPES.index(CITYSCAPES.things[n]) for n in (car, truck)])
    name = write_dataset(tmp_path, [truth], CITYSCAPES.to_coco())
    got = [scores(name, [row([1] * 5, [car])], CITYSCAPES.things, p) for p in ("pq16", "etm13")]
    assert [x["PQ"] for x in got] == pytest.approx([60, 75], abs=0.1)
    assert "cannot be compared with published" in caplog.text


def masks(label):
    crowds = label.crowd.tolist()
    return [
        (label.ids.numpy() == k + 1, c, crowds[k]) for k, c in enumerate(label.classes.tolist())
    ]


def plain_scores(truths, predictions):
    """PQ and mIoU from one mask per segment. No pixel is void."""
    sums = {CAR: Counter(), PERSON: Counter()}
    for truth, predicted in zip(truths, predictions, strict=True):
        for number, total in sums.items():
            objects = [m for m, c, crowd in masks(truth) if c == number and not crowd]
            found = [m for m, c, _ in masks(predicted) if c == number]
            true_map, found_map = (x.class_map().numpy() == number for x in (truth, predicted))
            crowd = true_map & ~np.any([np.zeros_like(true_map), *objects], 0)
            total["objects"] += len(objects)
            for mask in found:
                iou = max(((mask & m).sum() / (mask | m).sum() for m in objects), default=0)
                if iou > 0.5:
                    total.update(tp=1, iou=iou)
                elif (mask & crowd).sum() <= mask.sum() / 2:
                    total["fp"] += 1
            total.update(both=(true_map & found_map).sum(), either=(true_map | found_map).sum())
    pq = [t["iou"] / n for t in sums.values() if (n := (t["objects"] + t["tp"] + t["fp"]) / 2)]
    iou = [t["both"] / t["either"] for t in sums.values() if t["either"]]
    return 100 * np.mean(pq), 100 * np.mean(iou)


def random_things():
    fields = F.interpolate(torch.randn(2, 9, 5, 6), (30, 40), mode="bicubic")
    fields[0, 0] += 1  # more background
    classes, others = torch.tensor([CAR, PERSON])[torch.randint(2, (2, 8))]
    truth = PanopticLabel.of(fields[0].argmax(0), classes, crowd=torch.arange(8) == 0)
    guessed = torch.where(torch.rand(8) < 0.2, others, classes)
    predicted = PanopticLabel.of((fields[0] + 0.5 * fields[1]).argmax(0), guessed)
    return truth.drop_empty(), predicted.drop_empty()


@given(st.integers(0, 9999))
def test_equals_a_plain_scorer(seed):
    torch.manual_seed(seed)
    truths, predictions = zip(*(random_things() for _ in range(3)), strict=True)
    with tempfile.TemporaryDirectory() as root:
        got = scores(write_dataset(Path(root), truths), predictions)
    assert (got["PQ"], got["mIoU"]) == pytest.approx(plain_scores(truths, predictions))
