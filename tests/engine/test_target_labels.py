"""`UDA.TARGET_LABELS`."""

import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from tests.helpers import (
    CAR,
    CATEGORIES,
    CLASSES,
    KEEP_UNSURE,
    NETWORKS,
    PERSON,
    ROAD,
    SKY,
    edit_json,
    final_state,
    noise,
    same_state,
    street,
    tiny_config,
    trainer_for,
    write_dataset,
    write_pictures,
)
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.data.loading.samples import Sample
from unida_d2.data.loading.stages import build_stages
from unida_d2.methods.self_training.pasting import paste_things
from unida_d2.structures import PanopticLabel
from unida_d2.utils.errors import UserError


def with_person(width=96):
    return PanopticLabel.of(street(64, width).ids, [SKY, ROAD, PERSON])


@pytest.fixture
def labelled(tmp_path):
    return write_dataset(tmp_path / "few", [with_person(), with_person(80)])


@pytest.fixture
def values(data, labelled):
    return data | KEEP_UNSURE | {"UDA.TARGET_LABELS": labelled, "UDA.SOURCE_ITERS": 1}


@pytest.mark.parametrize("kind", ["centers", "mask_decoder", "panoptic_fpn"])
def test_they_get_a_loss_and_give_centroids(kind, values, tmp_path):
    trainer = trainer_for(values | NETWORKS[kind], tmp_path / "run")
    trainer.train()
    assert any(name.endswith("_target_labels") for name in trainer.storage.latest())
    # Only they have a person.
    assert trainer.adaptation.methods["self_training"].calibrator.centroids.seen.all()


def test_labels_count_only_when_they_are_named(values, labelled, tmp_path):
    named = values | {"UDA.TARGETS": labelled, "DATASETS.TEST": ()}
    unnamed = named | {"UDA.TARGET_LABELS": ()}
    before = [final_state(x, tmp_path / f"before{n}") for n, x in enumerate((unnamed, named))]

    def rename(content):
        for annotation in content["annotations"]:
            annotation["segments_info"][2]["category_id"] = CATEGORIES[CAR]["id"]

    edit_json(Path(labelled), rename)
    assert same_state(before[0], final_state(unnamed, tmp_path / "after0"))
    assert not same_state(before[1], final_state(named, tmp_path / "after1"))
    with pytest.raises(UserError, match=r"files of UDA\.TARGET_LABELS have changed"):
        trainer_for(named, tmp_path / "before1", resume=True)


@pytest.mark.parametrize(
    ("required", "settings", "counts"),
    [
        (["target"], {}, {"source": 2, "target": 2, "target_labels": 2}),
        ([], {}, {"source": 2, "target_labels": 2}),
        (
            ["target"],
            {"DATASETS.TRAIN": (), "UDA.SOURCE_ITERS": 0},
            {"target": 2, "target_labels": 2},
        ),
    ],
)
def test_their_share_of_a_batch(required, settings, counts, values):
    cfg = tiny_config(values | settings | {"SOLVER.IMS_PER_BATCH": 4, "MODEL.WEIGHTS": "any"})
    cfg.defrost()
    cfg.UDA.CLASSES = CATEGORIES
    batch = TrainLoader(cfg, build_stages(cfg, required))[3]
    assert {name: len(samples) for name, samples in batch.samples.items()} == counts


def test_without_the_source(values, trained, tmp_path):
    values |= {"DATASETS.TRAIN": (), "MODEL.WEIGHTS": trained, "UDA.SOURCE_ITERS": -1}
    trainer = trainer_for(values, tmp_path / "run")
    trainer.train()
    assert {"loss_dense_target", "loss_dense_target_labels"} <= trainer.storage.latest().keys()


def test_a_set_belongs_to_the_target_that_has_its_pictures(values, labelled, tmp_path):
    other = write_pictures(tmp_path / "other", seed=9)
    values["UDA.TARGETS"] = values["UDA.TARGETS"], other
    with pytest.raises(UserError, match="which target is"):
        build_stages(tiny_config(values))
    shutil.copy(Path(labelled, "images/0.png"), Path(other, "labelled.png"))
    stages = build_stages(tiny_config(values))
    assert ["target_labels" in stage.streams for stage in stages] == [False, False, True]


def test_a_tested_picture_is_refused_even_if_saved_anew(values, labelled, tmp_path):
    tests = write_dataset(tmp_path / "tests", [street(), with_person(80)], names=["a", "b"])
    file = Path(tests, "images/b.png")
    Image.open(file).copy().save(file, compress_level=0)
    with pytest.raises(UserError, match=r"1\.png is also in DATASETS\.TEST, as .*b\.png"):
        trainer_for(values | {"DATASETS.TEST": tests}, tmp_path / "run")


def test_they_need_a_target_and_the_models_class_names(values, tmp_path):
    with pytest.raises(UserError, match=r"needs UDA\.TARGETS"):
        trainer_for(values | {"UDA.TARGETS": ()}, tmp_path / "run")
    renamed = [row | {"name": f"my {row['name']}"} for row in CATEGORIES]
    other = write_dataset(tmp_path / "other", [with_person()], renamed)
    with pytest.raises(UserError, match=r"has my sky.*matched by name"):
        trainer_for(values | {"UDA.TARGET_LABELS": other}, tmp_path / "run")


@given(st.integers(40, 130), st.floats(0.01, 1), st.booleans())
def test_pasting_moves_things_with_their_pixels_and_no_stuff(width, share, has_thing):
    label = with_person(width).select(torch.tensor([True, True, has_thing]))
    top = Sample("top", noise(64, width, seed=1), None, label)
    under = Sample("under", noise(), None, street())
    pasted = paste_things(top, under, share, torch.tensor(CLASSES.isthing))
    person = pasted.label.class_map() == PERSON
    assert person.sum() == (label.class_map() == PERSON).sum()
    assert torch.equal(pasted.image[:, person], top.image[:, label.class_map() == PERSON])
    assert torch.equal(pasted.image[:, ~person], under.image[:, ~person])
    assert torch.equal(pasted.label.class_map()[~person], street().class_map()[~person])
