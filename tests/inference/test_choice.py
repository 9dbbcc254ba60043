import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from unida_d2.inference.choice import SHORTLIST, choose, thumbnail


def thumbnails(looks):
    """Pictures of one look differ only by faint noise."""
    faint = np.random.default_rng(0)
    bases = (np.random.default_rng(look).integers(250, size=(64, 64, 3)) for look in looks)
    return [thumbnail((x + faint.integers(3, size=x.shape)).astype(np.uint8)) for x in bases]


def no_segments(rows):
    return np.zeros((len(rows), 2), int)


def groups(*sizes):
    """Well separated groups. The first row of each is its centre."""
    rng, rows = np.random.default_rng(0), []
    for centre, size in zip(10 * np.eye(16), sizes, strict=False):
        rows += [centre, *(centre + 0.3 * rng.normal(size=(size - 1, 16)))]
    return np.array(rows, np.float32)


def test_each_group_gives_its_centre_and_the_largest_comes_first():
    assert choose(groups(10, 40, 20), thumbnails(range(70)), no_segments, 3) == [10, 50, 0]


def test_an_outlier_takes_no_place():
    features = np.array([[1, 0.1, 0]] * 20 + [[1, -0.1, 0]] * 20 + [[0, 0, 1]], np.float32)
    assert sorted(choose(features, thumbnails(range(41)), no_segments, 2)) == [0, 20]


def test_many_things_and_rare_classes_are_favoured():
    def chosen_place(*segments):
        asked = []

        def count_segments(rows):
            asked.extend(rows)
            return np.array(segments)

        (row,) = choose(groups(20), thumbnails(range(20)), count_segments, 1)
        return asked.index(row)

    assert chosen_place([2, 0], [2, 0], [9, 0], [1, 0]) == 2
    assert chosen_place([4, 0], [2, 1], [4, 0], [5, 0]) == 1


@given(
    looks=st.lists(st.integers(0, 12), min_size=1, max_size=40),
    count=st.integers(1, 15),
    scale=st.sampled_from([0, 1]),
    seed=st.integers(0, 99),
)
def test_as_many_different_pictures_as_possible_are_chosen(looks, count, scale, seed):
    rng, asked = np.random.default_rng(seed), []
    features = scale * rng.normal(size=(len(looks), 5)).astype(np.float32)
    segments = rng.integers(4, size=(len(looks), 3))

    def count_segments(rows):
        asked.extend(rows)
        return segments[rows]

    rows = choose(features, thumbnails(looks), count_segments, count, seed)
    assert len(rows) == len({looks[row] for row in rows}) == min(count, len(set(looks)))
    assert len(asked) <= SHORTLIST * count
    assert choose(features, thumbnails(looks), count_segments, count, seed) == rows
