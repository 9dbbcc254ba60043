"""Prediction tile by tile."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from tests.helpers import (
    CAR,
    CLASSES,
    KEEP_UNSURE,
    NETWORKS,
    PERSON,
    ROAD,
    SKY,
    noise,
    tiny_config,
    tiny_network,
)
from unida_d2.data.loading.tile_grid import TileGrid
from unida_d2.inference.predictor import Predictor, check_mask_size
from unida_d2.inference.tiles import TileJoiner
from unida_d2.modeling import Network
from unida_d2.structures import PanopticLabel
from unida_d2.utils.errors import UserError

sides, tiles = st.integers(1, 200), st.integers(16, 80)


def boxes(size, *things):
    """Road with a car for each top, bottom, left and right."""
    ids = torch.ones(size, dtype=torch.int64)
    for id_, (top, bottom, left, right) in enumerate(things, 2):
        ids[top:bottom, left:right] = id_
    return PanopticLabel.of(ids, [ROAD, *[CAR] * len(things)]).drop_empty()


def crowded(size, seed):
    """Sky, road, unknown pixels, and things of all sizes that touch and cover each other."""
    rng, ids = np.random.default_rng(seed), torch.ones(size, dtype=torch.int64)
    ids[size[0] // 2 :] = 2
    for id_ in (0, *range(3, 33)):
        (top, left), (height, width) = rng.integers(size), rng.geometric(0.05, 2)
        ids[top : top + height, left : left + width] = id_
    return PanopticLabel.of(ids, [SKY, ROAD, *rng.choice([CAR, PERSON], 30)]).drop_empty()


def joined(labels, tile):
    """Join tiles that are cut from one label of the whole picture for each tile."""
    grid = TileGrid(labels[0].size, tile)
    joiner = TileJoiner(grid, CLASSES.isthing)
    for label, window in zip(labels, grid.windows, strict=True):
        joiner.add(label.warp(lambda ids, window=window: ids[window]))
    return joiner.label()


def same_segments(a, b):
    pairs = torch.unique(a.ids * (len(b) + 1) + b.ids)
    counts = {len(pairs), len(a.ids.unique()), len(b.ids.unique())}
    return len(a) == len(b) and len(counts) == 1 and torch.equal(a.class_map(), b.class_map())


@given(sides, sides, tiles)
def test_cores_share_out_the_picture_and_keep_clear_of_their_tiles_edges(height, width, tile):
    grid, owners = TileGrid((height, width), tile), np.zeros((height, width), int)
    for window, core in zip(grid.windows, grid.cores, strict=True):
        owners[core] += 1
        assert owners[window].shape == (min(tile, height), min(tile, width))
        for outer, inner, length in zip(window, core, (height, width), strict=True):
            assert inner.start == 0 or inner.start - outer.start >= tile // 8
            assert inner.stop == length or outer.stop - inner.stop >= tile // 8
    assert (owners == 1).all()


@given(sides, sides, tiles, st.integers(0, 999))
def test_true_tiles_join_to_the_true_label(height, width, tile, seed):
    truth = crowded((height, width), seed)
    # No tile can know that parts which are far apart are one thing.
    for id_ in range(1, len(truth) + 1):
        if CLASSES.isthing[truth.classes[id_ - 1]]:
            truth.ids[torch.from_numpy(ndimage.label(truth.ids == id_)[0] > 1)] = 0
    assert same_segments(joined([truth] * len(TileGrid(truth.size, tile)), tile), truth)


@given(st.integers(20, 120), st.integers(20, 120), tiles, st.integers(0, 999))
def test_tiles_that_disagree_still_give_a_valid_label(height, width, tile, seed):
    count = len(TileGrid((height, width), tile))
    label = joined([crowded((height, width), seed + n % 3) for n in range(count)], tile)
    assert label.size == (height, width) and label.ids.max() == len(label)
    assert (label.areas() > 0).all()
    assert all(label.classes.tolist().count(stuff) <= 1 for stuff in (SKY, ROAD))


# In 40x70 pixels, tiles of 40 cover the columns 0 to 40 and 30 to 70. The seam is at 35.
@pytest.mark.parametrize(("left", "right", "kept"), [(26, 39, True), (33, 40, False)])
def test_a_thing_that_one_tile_misses_is_whole_or_absent(left, right, kept):
    seen, missed = boxes((40, 70), (5, 15, left, right)), boxes((40, 70))
    assert same_segments(joined([seen, missed], 40), seen if kept else missed)


def test_things_that_touch_at_a_seam_stay_apart_though_outlines_differ():
    first = boxes((40, 70), (5, 15, 20, 36), (5, 15, 36, 50))
    second = boxes((40, 70), (5, 15, 20, 35), (5, 16, 35, 50))
    label = joined([first, second], 40)
    assert sorted(label.boxes()[label.classes == CAR, ::2].tolist()) == [[20, 35], [35, 50]]


def test_a_tile_that_merges_the_tips_of_two_things_does_not_join_them():
    two, one = boxes((40, 70), (5, 15, 20, 33), (15, 25, 20, 33)), boxes((40, 70), (5, 25, 20, 33))
    assert same_segments(joined([two, one], 40), two)


def test_a_thing_takes_the_class_and_score_of_its_larger_piece():
    ids, joiner = (
        boxes((40, 70), (5, 15, 32, 60)).ids,
        TileJoiner(TileGrid((40, 70), 40), CLASSES.isthing),
    )
    for part, number, score in ((ids[:, :40], PERSON, 0.9), (ids[:, 30:], CAR, 0.75)):
        probs = torch.eye(4)[[ROAD, number]] * score
        joiner.add(PanopticLabel.of(part, [ROAD, number], probs=probs))
    label = joiner.label()
    assert dict(zip(label.classes.tolist(), label.scores().tolist(), strict=True))[CAR] == 0.75
    assert len(label) == 2


class BrightBlobs(Network):
    """Each connected bright region is a car, and all else is road."""

    def __init__(self):
        super().__init__(classes=CLASSES)
        self.seen = set()

    def run(self, images, memory=None):
        self.seen |= {tuple(image.shape[1:]) for image in images}
        return _Blobs(images)


class _Blobs(list):
    def predict(self, sizes):
        found = (ndimage.label(image[0] > 127) for image in self)
        labels = (PanopticLabel.of(torch.tensor(ids + 1), [ROAD, *[CAR] * n]) for ids, n in found)
        return [label.resized(size) for label, size in zip(labels, sizes, strict=True)]


def picture_of(label):
    return (255 * (label.class_map() == CAR)).byte()[..., None].repeat(1, 1, 3).numpy()


@pytest.mark.parametrize("batch_size", [1, 4])
def test_a_ring_that_is_larger_than_a_tile_and_a_thing_on_four_tiles_come_out_whole(batch_size):
    truth = boxes((150, 200), (10, 140, 10, 190), (50, 58, 50, 60))
    truth.ids[14:136, 14:186][truth.ids[14:136, 14:186] == 2] = 1
    predictor = Predictor(tiny_config(), BrightBlobs(), tile=64)
    ((_, label, _),) = predictor.stream([(0, picture_of(truth))], batch_size)
    assert same_segments(label, truth)


def test_the_arms_of_a_bent_thing_are_joined():
    truth = boxes((64, 112), (10, 50, 10, 100))
    truth.ids[20:40, :80] = 1
    assert same_segments(
        Predictor(tiny_config(), BrightBlobs(), tile=64).label(picture_of(truth)), truth
    )


@pytest.mark.parametrize(
    ("stored", "tile", "size", "seen"),
    [
        (-1, None, (100, 200), (64, 128)),
        (-1, 50, (100, 200), (64, 64)),
        (-1, 200, (100, 400), (64, 128)),
        (32, None, (100, 200), (64, 64)),
        (32, None, (10, 20), (20, 40)),  # at the scale of its training
        (32, 0, (100, 200), (64, 128)),
    ],
)
def test_the_size_at_which_the_network_sees_a_tile(stored, tile, size, seen):
    network = BrightBlobs()
    predictor = Predictor(tiny_config({"UDA.TILES.SIZE": stored}), network, tile=tile)
    assert predictor.label(picture_of(boxes(size))).size == size
    assert network.seen == {seen}


@pytest.mark.parametrize("name", ["mask_decoder", "deeplab", "panoptic_fpn"])
def test_any_network_predicts_on_tiles(name):
    network = tiny_network(name, KEEP_UNSURE).eval()
    predictor = Predictor(tiny_config(NETWORKS[name]), network, tile=48)
    ids, segments = predictor(noise(60, 80).permute(1, 2, 0).numpy())["panoptic_seg"]
    assert ids.shape == (60, 80) and segments
    assert set(ids.unique().tolist()) - {0} == {segment["id"] for segment in segments}


def test_limits_are_refused_at_once():
    with pytest.raises(UserError, match="16 pixels or more"):
        Predictor(tiny_config(), BrightBlobs(), tile=3)
    with pytest.raises(UserError, match="the limit is 50000"):
        TileGrid((10_000, 10_000), 16)
    huge = PanopticLabel.of(torch.zeros(1, dtype=torch.int64).expand(10_000, 10_000), [CAR] * 99)
    with pytest.raises(UserError, match="99 masks of 10000x10000"):
        check_mask_size(huge, "")
