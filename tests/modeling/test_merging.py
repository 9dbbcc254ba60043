import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given
from hypothesis import strategies as st

from tests.helpers import CAR, CLASSES, SKY, tiny_config
from unida_d2.modeling.unidaformer.mask_decoder import EmbeddedQueries
from unida_d2.modeling.unidaformer.merging import merge_queries
from unida_d2.modeling.unidaformer.voting import MergeRules
from unida_d2.structures import enlarge


def rules_with(**values):
    values = {"SCORE_THRESHOLD": 0.5, "MASK_THRESHOLD": 0.85, "DENSE_VOTE_WEIGHT": 0.0, **values}
    cfg = tiny_config({f"MODEL.UNIDAFORMER.{k}": v for k, v in values.items()})
    return MergeRules.from_config(cfg)


RULES, ANY_MASK = rules_with(), rules_with(MASK_THRESHOLD=0.0)


def merge(masks, classes, image_size, size=None, sureness=9.0, rules=RULES):
    logits = F.one_hot(torch.tensor(classes), 5) * torch.tensor(sureness).reshape(-1, 1)
    return merge_logits(logits, masks * 20.0 - 10, image_size, size or image_size, rules=rules)


def merge_logits(classes, masks, image_size, size, dense=None, rules=RULES):
    dense = torch.zeros(4, *masks.shape[1:]) if dense is None else dense
    queries = EmbeddedQueries(image_size, classes[None], dense, torch.eye(len(masks))[None], masks)
    return merge_queries(queries, size, torch.tensor(CLASSES.isthing), rules)


def test_sky_car_sky_car_gives_three_segments():
    label = merge(torch.eye(4)[:, None], [SKY, CAR, SKY, CAR], (4, 16))
    assert label.classes.tolist() == [SKY, CAR, CAR]
    assert label.ids[0, 2::4].tolist() == [1, 2, 1, 3]


def test_without_voting_the_higher_score_wins_and_a_duplicate_is_dropped():
    rules = rules_with(VOTE=False)
    label = merge(torch.ones(2, 2, 2), [CAR, CAR], (8, 8), sureness=[3.0, 9.0], rules=rules)
    assert len(label) == 1
    assert label.scores() > 0.99
    assert (label.ids == 1).all()


@pytest.mark.parametrize(("width", "scale"), [(96, 1), (96, 3), (93, 1), (93, 4)])
def test_padding_is_cut_before_resizing(width, scale):
    masks = torch.zeros(1, 32, 32)
    masks[:, 4:8, 18:22] = 1
    label = merge(masks, [CAR], (64, width), (64 * scale, width * scale))
    assert label.size == (64 * scale, width * scale)
    assert label.boxes().tolist() == [[72 * scale, 16 * scale, 88 * scale, 32 * scale]]


def test_a_vague_mask_is_dropped():
    masks = torch.tensor([[[1.0, 0]], [[0, 0.55]]])
    assert merge(masks, [SKY, CAR], (4, 8)).classes.tolist() == [SKY]


def test_a_vague_mask_takes_no_pixel_from_a_sharp_one():
    masks = torch.tensor([[[1.0, 1]], [[0, 0.57]]])
    label = merge(masks, [SKY, CAR], (4, 8), sureness=[2.0, 9.0])
    assert label.classes.tolist() == [SKY]
    assert (label.ids == 1).all()


def test_two_unsure_queries_on_one_thing_add_up_but_not_on_two():
    probs = torch.full((2, 5), 1e-6)
    probs[:, CAR], probs[:, 4] = 0.4, 0.6
    one = merge_logits(probs.log(), torch.full((2, 1, 2), 10.0), (4, 8), (4, 8))
    assert one.scores().tolist() == pytest.approx([0.8], abs=1e-3)
    assert not len(merge_logits(probs.log(), torch.eye(2)[:, None] * 20 - 10, (4, 8), (4, 8)))


def test_duplicates_do_not_split_a_thing():
    masks = torch.tensor([[[1.0, 1, 1, 1, 0.3]], [[0.3, 1, 1, 1, 1]]])
    assert (merge(masks, [CAR, CAR], (4, 20)).ids == 1).all()
    assert not (merge(masks, [CAR, CAR], (4, 20), rules=rules_with(VOTE=False)).ids == 1).all()


@pytest.mark.parametrize(
    ("share", "loss", "expected"), [(0.5, 5.0, SKY), (0.0, 5.0, CAR), (0.5, 0.0, CAR)]
)
def test_a_trained_pixel_classifier_settles_a_doubt(share, loss, expected):
    probs, dense = torch.full((1, 5), 1e-6), torch.zeros(4, 2, 2)
    probs[0, CAR], probs[0, SKY], dense[SKY] = 0.6, 0.4, 5
    rules = rules_with(**{"DENSE_VOTE_WEIGHT": share, "LOSS.DENSE": loss})
    label = merge_logits(probs.log(), torch.full((1, 2, 2), 10.0), (8, 8), (8, 8), dense, rules)
    assert label.classes.tolist() == [expected]


def test_no_object_gives_an_all_void_label():
    label = merge(torch.ones(1, 2, 2), [4], (8, 8))
    assert len(label) == 0
    assert not label.ids.any()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_twenty_megapixel_result_takes_under_two_gigabytes():
    code = """
import re, torch
from tests.modeling.test_merging import merge
label = merge(torch.eye(30)[:, None], [1] * 30, (4, 120), (4000, 5000))
print(len(label), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    segments, kilobytes = map(int, printed.split())
    assert segments == 30
    assert kilobytes < 2_000_000


@example(0, (37, 37, 10, 10))
@example(1, (37, 20, 10, 33))
@given(st.integers(0, 9999), st.tuples(*[st.integers(1, 40)] * 4))
def test_working_in_windows_equals_enlarging_whole_masks(seed, sides):
    torch.manual_seed(seed)
    image_size, size, logits = sides[:2], sides[2:], 9 * torch.randn(3, 10, 10) - 12
    classes = F.one_hot(torch.tensor([SKY] * 3), 5) * torch.tensor([[5.0], [6.0], [4.0]])
    label = merge_logits(classes, logits, image_size, size, rules=ANY_MASK)
    masks = enlarge(logits, 4, image_size, size)
    claims = masks.sigmoid() * (masks > 0) * classes.softmax(1)[:, SKY, None, None]
    assert torch.allclose(label.confidence, claims.amax(0), atol=1e-4)


def test_a_dropped_segment_leaves_no_confidence():
    masks = torch.tensor([[[1.0, 1, 1, 0]], [[1, 1, 1, 1]]])
    label = merge(masks, [SKY, CAR], (4, 16), sureness=[9.0, 3.0], rules=rules_with(VOTE=False))
    assert label.classes.tolist() == [SKY] and not label.ids.all()
    assert torch.equal(label.confidence == 0, label.ids == 0)
