import subprocess
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from detectron2.data.transforms import RandomCrop
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import (
    CATEGORIES,
    PERSON,
    ROAD,
    SKY,
    street,
    tiny_config,
    write_dataset,
    write_pictures,
)
from unida_d2.data.loading.augmentation import View, Views
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.data.loading.stages import build_stages
from unida_d2.structures import PanopticLabel
from unida_d2.utils.errors import UserError

VIEWS = Views(tiny_config())


def loader(settings):
    cfg = tiny_config(settings)
    return TrainLoader(cfg, build_stages(cfg))


@given(st.integers(40, 150), st.integers(40, 150), st.integers(0, 999))
def test_picture_and_label_move_together(height, width, seed):
    label, view = street(height, width), VIEWS.random((height, width), np.random.default_rng(seed))
    image = view.image(np.eye(4, dtype=np.uint8)[label.classes[label.ids - 1]][..., :3] * 255)
    for given_label in (
        label,
        View((2 * height, 2 * width), (0, 0), (2 * height, 2 * width)).label(label),
    ):
        moved = view.label(given_label)
        assert moved.size == image.shape[1:]
        assert image.gather(0, moved.paint(moved.classes, -1)[None]).min() > 40  # edges blend


def test_a_car_cropped_away_is_no_longer_a_target():
    assert View((64, 96), (0, 48), (64, 48)).label(street()).classes.tolist() == [SKY, ROAD]


def test_targets_share_what_the_source_leaves(data, tmp_path):
    targets = (data["UDA.TARGETS"], write_pictures(tmp_path))
    batches = loader({**data, "UDA.TARGETS": targets, "SOLVER.MAX_ITER": 7, "UDA.SOURCE_ITERS": 2})
    assert [stage.steps for stage in batches.stages] == [range(2), range(2, 4), range(4, 7)]
    drawn = list(batches)
    assert [list(map(len, b.samples.values())) for b in drawn] == [[2]] * 2 + [[1, 1]] * 5
    assert sorted(b.samples["target"][0].key for b in drawn[4:]) == [
        str(tmp_path / f"{i}.png") for i in range(3)
    ]


def test_rare_classes_are_drawn_often_and_kept_in_the_crop(tmp_path):
    plain = street(64, 400).select(torch.tensor([True, True, False]))
    rare = plain.warp(torch.clone).append(torch.tensor([PERSON]))
    rare.ids[30:40, 390:396] = 3
    values = {
        "DATASETS.TRAIN": write_dataset(tmp_path, [plain] * 15 + [rare]),
        "SOLVER.MAX_ITER": 30,
    }

    def persons(share):
        batches = loader({**values, "UDA.RARE_CLASS_SHARE": share})
        return sum(
            PERSON in sample.label.classes
            for batch in batches
            for sample in batch.samples["source"]
        )

    assert persons(0) <= 4
    assert persons(1) >= 30


def test_batches_depend_on_the_step_alone(data):
    late = loader({**data, "DATALOADER.NUM_WORKERS": 1}).from_step(2)
    for a, b in zip(list(loader(data))[2:], late, strict=True):
        for x, y in zip(chain(*a.samples.values()), chain(*b.samples.values()), strict=True):
            assert torch.equal(x.image, y.image)


def test_a_workers_error_stays_one_line(data, tmp_path):
    values = {**data, "UDA.TARGETS": write_pictures(tmp_path, 1), "DATALOADER.NUM_WORKERS": 1}
    batches = loader(values)
    (tmp_path / "0.png").unlink()
    with pytest.raises(UserError, match=r"\A[^\n]*0.png: No such file[^\n]*\Z"):
        list(batches)


def test_without_stuff_classes_unlabelled_pixels_are_background(tmp_path):
    cars = PanopticLabel.of((street().ids == 3).long(), [0])
    (stage,) = loader({"DATASETS.TRAIN": write_dataset(tmp_path, [cars], CATEGORIES[1:2])}).stages
    label = next(stage.streams["source"].uncropped(1)).label
    assert label.classes.tolist() == [0, 1]
    assert (label.ids > 0).all()


@pytest.mark.parametrize("flip", ["horizontal", "vertical"])
def test_a_flip_is_along_its_own_axis(flip):
    views = Views(tiny_config({"INPUT.RANDOM_FLIP": flip, "INPUT.MIN_SIZE_TRAIN": (0, 0)}))
    picture, axis = street().ids.byte()[..., None].repeat(1, 1, 3).numpy(), int(flip != "vertical")
    found = set()
    for seed in range(8):
        view = views.random((64, 96), np.random.default_rng(seed))
        expected = street().ids if view.flip == "none" else street().ids.flip(axis)
        assert torch.equal(view.label(street()).ids, expected)
        assert torch.equal(view.image(picture)[0].long(), expected)
        found.add(view.flip)
    assert found == {flip, "none"}


@pytest.mark.parametrize(
    ("kind", "size"),
    [("relative", [0.5, 0.8]), ("relative_range", [0.5, 0.8]), ("absolute_range", [60, 150])],
)
def test_a_crop_covers_what_detectron2s_does_and_is_then_resized(kind, size):
    views = Views(tiny_config({"INPUT.CROP.TYPE": kind, "INPUT.CROP.SIZE": size}))
    ours = [views.random((100, 200), np.random.default_rng(seed)) for seed in range(300)]
    assert {min(view.size) for view in ours} == set(range(64, 81))
    covered = np.array([np.divide(view.size, view.resized) * (100, 200) for view in ours])
    np.random.seed(0)
    stock = np.array([RandomCrop(kind, size).get_crop_size((100, 200)) for _ in range(300)])
    for summary in (np.min, np.mean, np.max):
        assert summary(covered, 0) == pytest.approx(summary(stock, 0), abs=4)


def test_a_program_that_leaves_its_loader_open_still_exits(data):
    code = f"""if True:
        import tests
        from tests.helpers import tiny_config
        from unida_d2 import Trainer
        cfg = tiny_config({data} | {{"DATALOADER.NUM_WORKERS": 2}})
        batches = iter(Trainer.build_train_loader(cfg))
        next(batches)
    """
    done = subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], timeout=120)
    assert done.returncode == 0
