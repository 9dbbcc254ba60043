from dataclasses import replace

import torch
from hypothesis import example, given
from hypothesis import strategies as st

from tests.helpers import CAR, CLASSES, ROAD, SKY, street
from unida_d2.structures import PanopticLabel, enlarge


def test_boxes_and_areas():
    label = street(60, 80)
    assert label.boxes().tolist() == [[0, 0, 80, 30], [0, 30, 80, 60], [4, 20, 20, 40]]
    assert label.areas().tolist() == [2240, 2240, 320]


def test_a_covered_segment_is_dropped():
    covered = street().warp(lambda ids: ids.masked_fill(ids == 3, 2))
    assert covered.classes.tolist() == [SKY, ROAD]


def test_merged_stuff_keeps_the_best_row():
    probs = torch.tensor([[0.6, 0, 0, 0], [0, 0.7, 0, 0], [0.9, 0, 0, 0]])
    label = PanopticLabel.of(torch.tensor([[1, 2, 3, 0]]), [SKY, CAR, SKY], probs=probs)
    merged = label.merge_stuff(torch.tensor(CLASSES.isthing))
    assert merged.ids.tolist() == [[2, 1, 2, 0]]
    assert torch.equal(merged.scores(), torch.tensor([0.7, 0.9]))


@given(st.lists(st.integers(0, 3), max_size=12), st.integers(0, 999))
def test_regrouping_changes_no_pixels_class(classes, seed):
    ids = torch.randint(len(classes) + 1, (4, 5), generator=torch.Generator().manual_seed(seed))
    label, isthing = PanopticLabel.of(ids, classes), torch.tensor(CLASSES.isthing)
    tidy = label.drop_empty().merge_stuff(isthing)
    assert torch.equal(tidy.paint(tidy.classes, -1), label.paint(label.classes, -1))
    assert (tidy.areas() > 0).all()
    stuff = tidy.classes[~isthing[tidy.classes]]
    assert len(stuff) == len(stuff.unique())
    assert isthing[tidy.classes].sum() == (isthing[label.classes] & (label.areas() > 0)).sum()


@example(4, 37, 10)
@example(8, 33, 5)
@given(st.sampled_from([4, 8]), st.integers(1, 60), st.integers(1, 60))
def test_enlarging_reads_the_cell_position_under_each_pixel(stride, old, new):
    cells = -(-old // stride)
    ramp = torch.arange(cells + 2.0).expand(1, cells + 2, -1)  # with two cells of padding
    expected = ((torch.arange(new) + 0.5) * old / (stride * new) - 0.5).clamp(0, cells - 1)
    assert torch.allclose(enlarge(ramp, stride, (old, old), (7, new)), expected, atol=1e-4)
    assert torch.allclose(enlarge(ramp.mT, stride, (old, old), (new, 7)).mT, expected, atol=1e-4)


def test_pixels_that_become_unknown_lose_their_confidence():
    label = replace(street(), confidence=torch.ones(64, 96))
    for changed in (label.select(label.classes != CAR), label.erase(label.ids == 3)):
        assert torch.equal(changed.confidence == 0, label.ids == 3)
