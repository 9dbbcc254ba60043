"""Tiles, crop and steps follow the data, and a run with tiles trains and scores on them."""

import json
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import (
    CAR,
    KEEP_UNSURE,
    PERSON,
    ROAD,
    same_state,
    street,
    tiny_config,
    trainer_for,
    write_dataset,
    write_pictures,
)
from unida_d2 import Predictor, load_config
from unida_d2.checkpoint import file as checkpoint
from unida_d2.data.catalog import labelled_records
from unida_d2.data.io.images import read_picture
from unida_d2.data.loading.loader import TrainLoader
from unida_d2.data.loading.scale import Measured, find_misfit, size_warnings
from unida_d2.data.loading.stages import build_stages
from unida_d2.engine.pseudo_label_scores import score_labels
from unida_d2.engine.resolve import resolve_config
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.structures import PanopticLabel
from unida_d2.utils.errors import UserError

QUERIES = ["MODEL.UNIDAFORMER.HEAD", "mask_decoder"]
SMALL = load_config("small.yaml", QUERIES)


def squares(size, side, gap):
    """Road with a regular grid of square cars."""
    rows, columns = torch.meshgrid(*map(torch.arange, size), indexing="ij")
    inside = (rows % gap < side) & (columns % gap < side)
    ids = inside * (1 + rows // gap * -(-size[1] // gap) + columns // gap) + 1
    return PanopticLabel.of(ids, [ROAD, *[CAR] * (int(ids.max()) - 1)]).drop_empty()


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """One picture of 1536x1024 with 216 things of 40 pixels."""
    return write_dataset(tmp_path_factory.mktemp("large"), [squares((1024, 1536), 40, 88)])


def resolved(source, *settings, **checkpoints):
    cfg = load_config("small.yaml", [*QUERIES, "DATASETS.TRAIN", source, *settings])
    return resolve_config(cfg, **checkpoints).cfg


def test_small_things_get_tiles_and_the_choice_is_logged(large, caplog):
    caplog.set_level("INFO")
    cfg = resolved(large, "MODEL.UNIDAFORMER.NUM_QUERIES", 300)
    assert (cfg.UDA.TILES.SIZE, cfg.INPUT.CROP.SIZE) == (520, [288, 288])  # 40 pixels become 32
    assert "UDA.TILES.SIZE 520" in caplog.text and "at most 17 pixels" in caplog.text
    assert size_warnings(cfg, large) == []
    small, many = size_warnings(SMALL, large)
    assert "17 pixels" in small and "216 things" in many and "NUM_QUERIES is 100" in many


@pytest.mark.parametrize(
    "setting", [("INPUT.MIN_SIZE_TEST", 416), ("UDA.TILES.SIZE", 0), ("UDA.FIXED_SIZE", (64, 64))]
)
def test_the_users_sizes_stay_with_a_warning(setting, large, caplog):
    cfg = resolved(large, *setting)
    assert (cfg.UDA.TILES.SIZE, cfg.INPUT.CROP.SIZE) == (0, SMALL.INPUT.CROP.SIZE)
    assert "would fit" in caplog.text


def test_things_that_fit_change_no_size(data):
    cfg = resolved(data["DATASETS.TRAIN"])
    assert (cfg.UDA.TILES.SIZE, cfg.INPUT) == (0, SMALL.INPUT)
    assert size_warnings(SMALL, data["DATASETS.TRAIN"]) == []


def test_many_small_things_beside_large_ones_need_no_tiles():
    sizes = np.random.default_rng(0).lognormal(np.log(36), 1, (50, 20))  # as in streets
    assert find_misfit(SMALL, [Measured((1024, 2048), each) for each in sizes]) is None


@given(st.integers(100, 9000), st.integers(100, 9000), st.floats(1, 200), st.integers(1, 3000))
def test_the_tile_that_is_advised_needs_no_further_advice(height, width, side, count):
    pictures, cfg = [Measured((height, width), np.full(count, side))], SMALL.clone()
    if misfit := find_misfit(cfg, pictures):
        assert 6 * side - 1 <= misfit.tile < max(height, width)
        cfg.UDA.TILES.SIZE = misfit.tile
        again = find_misfit(cfg, pictures)
        assert again is None or again.tile == misfit.tile


def test_steps_follow_the_pictures_unless_they_are_set(tmp_path):
    source, steps = write_dataset(tmp_path / "day", [street(16, 24)] * 30), "SOLVER.MAX_ITER"
    target = ["UDA.TARGETS", write_pictures(tmp_path / "night", 3)]
    for settings, expected in [
        (target, 1400),
        ([*target, "UDA.SOURCE_ITERS", 0], 500),
        ([*target, "UDA.SOURCE_ITERS", 4000], 5000),
        ([steps, 5000], 5000),
        (["SOLVER.LR_SCHEDULER_NAME", "WarmupMultiStepLR"], 5000),
        (["DATASETS.TRAIN", (source,) * 14], 5000),
    ]:
        assert expected == resolved(source, *settings).SOLVER.MAX_ITER, settings


def test_a_benchmark_keeps_its_schedule(downloads):
    cfg = load_config("cityscapes_to_foggy/source.yaml")
    assert resolve_config(cfg).cfg.SOLVER.MAX_ITER == cfg.SOLVER.MAX_ITER


def test_a_tile_size_that_is_too_small_is_refused(data):
    with pytest.raises(UserError, match=r"UDA\.TILES\.SIZE is 4"):
        resolved(data["DATASETS.TRAIN"], "UDA.TILES.SIZE", 4)


@pytest.fixture(scope="module")
def tiled(tmp_path_factory):
    """Settings with tiles. One picture has a person in a corner."""
    label = squares((100, 150), 9, 20).append(torch.tensor([PERSON]))
    label.ids[92:, 142:] = len(label)
    source = write_dataset(tmp_path_factory.mktemp("tiled"), [label])
    names = dict.fromkeys(("DATASETS.TRAIN", "DATASETS.TEST", "UDA.TARGETS"), source)
    return {**names, **KEEP_UNSURE, "UDA.TILES.SIZE": 64, "UDA.SOURCE_ITERS": 2}


def batches(settings):
    cfg = tiny_config({**settings, "SOLVER.MAX_ITER": 20, "UDA.SOURCE_ITERS": 0})
    return list(TrainLoader(cfg, build_stages(cfg)))


def test_the_teacher_sees_the_tile_that_the_crop_is_from(tiled):
    pictures = {}
    for batch in batches({**tiled, "INPUT.MIN_SIZE_TRAIN": (64,), "INPUT.CROP.SIZE": (40, 40)}):
        (sample,) = batch.samples["target"]
        picture = sample.teacher_image.permute(1, 2, 0).numpy()
        assert picture.shape == (64, 64, 3)
        assert torch.equal(sample.view.image(picture), sample.image)
        assert np.array_equal(pictures.setdefault(sample.key, picture), picture)  # HMC caches by it
    assert len(pictures) > 3


def test_a_rare_class_is_found_among_the_tiles(tiled):
    drawn = batches({**tiled, "UDA.RARE_CLASS_SHARE": 1})
    assert sum(PERSON in batch.labels("source")[0].classes for batch in drawn) >= 4
    source = build_stages(tiny_config(tiled))[0].streams["source"]
    assert any(PERSON in sample.label.classes for sample in source.uncropped(1))
    assert [len({x.key for x in source.uncropped(count)}) for count in (4, 99)] == [4, 6]


def test_a_picture_is_decoded_once_and_the_cache_changes_no_batch(tiled, tmp_path):
    copy = shutil.copytree(tiled["DATASETS.TRAIN"], tmp_path / "copy")
    cfg = tiny_config({**tiled, "DATASETS.TRAIN": copy, "UDA.TARGETS": ()})
    cached = TrainLoader(cfg, build_stages(cfg))
    cfg.UDA.TILES.CACHE_MB = 0
    plain = TrainLoader(cfg, build_stages(cfg))
    expected, _ = plain[1], cached[0]
    shutil.rmtree(copy)
    for a, b in zip(expected.samples["source"], cached[1].samples["source"], strict=True):
        assert torch.equal(a.image, b.image) and torch.equal(a.label.ids, b.label.ids)
    with pytest.raises(UserError):
        plain[2]


@pytest.fixture(scope="module")
def tiled_run(tiled, trained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = {"MODEL.WEIGHTS": trained / "model_source.pth", "SOLVER.CHECKPOINT_PERIOD": 3}
    settings["UDA.MEMORY.KIND"] = "etm"  # so that a domain is chosen for each picture
    trainer_for(tiled | settings, folder).train()
    return folder


def test_scoring_and_prediction_use_the_stored_tiles(tiled, tiled_run):
    name, predictor = tiled["DATASETS.TEST"], Predictor.from_run(tiled_run)
    (record,), scores = labelled_records(name), []
    for each in (predictor, Predictor.from_run(tiled_run, tile=0)):
        evaluator = PanopticEvaluator(name, classes=predictor.classes)
        evaluator.add(record, each.label(read_picture(record["file_name"])))
        scores.append(evaluator.evaluate()["sem_seg"]["mIoU"])
    stored = json.loads((tiled_run / "results.json").read_text())[name]["sem_seg"]["mIoU"]
    assert stored == pytest.approx(scores[0]) != scores[1]
    assert score_labels(str(tiled_run), name, 1, [])["model"]["mIoU"] == pytest.approx(stored)


def test_a_run_with_tiles_resumes_exactly(tiled, tiled_run, tmp_path):
    ignored = ["model_final.pth", "results.json"]
    run = shutil.copytree(tiled_run, tmp_path / "run", ignore=lambda *_: ignored)
    trainer_for({**tiled, "UDA.TILES.SIZE": -1}, run, resume=True).train()
    assert same_state(*(checkpoint.read(x / "model_final.pth")["model"] for x in (run, tiled_run)))


def test_weights_keep_their_sizes_on_other_data(large, tiled_run):
    weights = checkpoint.read(tiled_run / "model_final.pth")
    assert resolved(large, weights=weights).UDA.TILES.SIZE == 64
    assert resolved(large, "UDA.TILES.SIZE", -1, weights=weights).UDA.TILES.SIZE == 64
    earlier = {**weights, "config": "INPUT: {MIN_SIZE_TEST: 416, CROP: {SIZE: [224, 416]}}"}
    cfg = resolved(large, weights=earlier)
    assert (cfg.UDA.TILES.SIZE, cfg.INPUT.CROP.SIZE) == (0, [224, 416])
