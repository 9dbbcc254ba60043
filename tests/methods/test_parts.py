from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import CAR, CLASSES, PERSON, ROAD, SKY, noise, street, tiny_config
from unida_d2.data.loading.colour import recolour
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.data.loading.samples import Sample
from unida_d2.data.loading.stages import build_stages
from unida_d2.methods.pseudo_labels import confident_part
from unida_d2.methods.self_training.confidence import MaskWeights
from unida_d2.methods.self_training.pasting import paste_source
from unida_d2.structures import PanopticLabel

ISTHING = torch.tensor(CLASSES.isthing)
sizes = st.tuples(st.integers(24, 60), st.integers(24, 60))


def class_map(label):
    return label.paint(label.classes, -1)


@given(sizes, sizes, st.floats(0.01, 1), st.integers(0, 99))
def test_a_pasted_pixel_has_the_label_of_the_picture_that_it_is_from(first, second, share, seed):
    torch.manual_seed(seed)
    ours, theirs = street(*first), PanopticLabel.of(street(*second).ids, [ROAD, SKY, PERSON])
    source = Sample("", (class_map(ours) + 100).expand(3, -1, -1).byte(), None, ours)
    image = class_map(theirs).expand(3, -1, -1).byte()
    mixed = paste_source(source, Sample("", image, None, theirs), share, ISTHING)
    assert torch.equal(class_map(mixed.label), mixed.image[0].long() % 100)
    stuff = mixed.label.classes[~ISTHING[mixed.label.classes]]
    assert len(stuff) == len(stuff.unique())
    if first == second:
        assert len(mixed.image[mixed.image >= 100].unique()) == np.ceil(3 * share)


def two_cars():
    confidence = torch.tensor([[0.9, 0.9, 0.9, 0.6, 0.9, 0.6, 0.6, 0.6, 0]])
    ids = torch.tensor([[1, 1, 1, 1, 2, 2, 2, 2, 2]])
    return PanopticLabel.of(ids, [CAR, CAR], confidence=confidence)


def test_masks_weigh_by_their_confident_share_and_thresholds_follow():
    weigh = MaskWeights(4)
    weigh.thresholds[:] = 0.7
    (label,) = weigh([two_cars()])
    assert label.weights.tolist() == pytest.approx([0.75 / 0.5, 0.25 / 0.5])
    assert weigh.thresholds.tolist() == pytest.approx([0.7, 0.7 + 0.02 * 0.2, 0.7, 0.7])
    assert not len(weigh([two_cars().select(torch.tensor([False, False]))])[0])
    assert weigh.thresholds.isfinite().all()


def test_unsure_pixels_teach_nothing_but_those_that_hmc_added_do():
    assert confident_part(two_cars(), 0.8).ids.tolist() == [[1, 1, 1, 0, 2, 0, 0, 0, 2]]
    assert confident_part(replace(two_cars(), confidence=None), 0.8).ids.all()


@given(st.integers(0, 999), st.floats(0, 1))
def test_recolouring_keeps_grey_grey_and_its_input_whole(seed, strength):
    image = noise(20, 30)[:1].repeat(3, 1, 1)
    changed = recolour(image, strength, np.random.default_rng(seed)).int()
    assert changed.shape == image.shape
    assert (changed.amax(0) - changed.amin(0)).max() <= 1
    assert torch.equal(image[0], noise(20, 30)[0])


def test_colours_change_for_the_student_alone(data):
    def batch(share):
        shares = {"UDA.COLOUR.SOURCE_SHARE": share, "UDA.COLOUR.TARGET_SHARE": share}
        cfg = tiny_config({**data, **shares, "UDA.SOURCE_ITERS": 0})
        found = TrainLoader(cfg, build_stages(cfg))[0]
        return found.samples["source"][0], found.samples["target"][0]

    (source, target), (new_source, new_target) = batch(0), batch(1)
    assert torch.equal(source.label.ids, new_source.label.ids)
    assert torch.equal(target.teacher_image, new_target.teacher_image)
    assert not torch.equal(source.image, new_source.image)
    assert not torch.equal(target.image, new_target.image)
