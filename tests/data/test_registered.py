"""Datasets that users register in Detectron2's catalogs."""

import uuid

import pytest
from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.coco_panoptic import register_coco_panoptic

from tests.helpers import CLASSES, save_ids, street, tiny_config, write_dataset
from unida_d2.cli.main import main
from unida_d2.data.catalog import dataset_classes, labelled_records, picture_files
from unida_d2.data.check.verify import verify_datasets
from unida_d2.data.pairs import read_pair
from unida_d2.data.source import source_classes, source_records
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.modeling.postprocess import detectron2_outputs
from unida_d2.utils.errors import UserError

NAMES = CLASSES.names
SHARED = {"sky": 0, "car": 1, "road": 2}
SEPARATE = {"sky": 0, "car": 0, "road": 1}
SEPARATE_NAMES = {"thing_classes": ["car", "person"], "stuff_classes": ["sky", "road"]}


def tables(things, stuff):
    return {
        "thing_dataset_id_to_contiguous_id": things,
        "stuff_dataset_id_to_contiguous_id": stuff,
    }


def register(folder, metadata, numbers=SHARED, isthing=True, count=2):
    """Register a function that gives `street` pictures, without image ids."""
    write_dataset(folder, [street()] * count)
    segments = [
        {"id": row * 4099, "category_id": numbers[name]}
        | ({"isthing": name == "car"} if isthing else {})
        for row, name in enumerate(("sky", "road", "car"), 1)
    ]
    records = [
        {
            "file_name": folder / f"images/{n}.png",
            "pan_seg_file_name": folder / f"panoptic/{n}.png",
            "segments_info": segments,
        }
        for n in range(count)
    ]
    name = f"own_{uuid.uuid4().hex}"
    DatasetCatalog.register(name, lambda: records)
    MetadataCatalog.get(name).set(**metadata)
    return name


def assert_usable_everywhere(name, tmp_path):
    cfg = tiny_config({"DATASETS.TRAIN": name})
    classes, label = source_classes(cfg), read_pair(source_records(cfg)[0])[1]
    assert classes.ordered_like(CLASSES) is not None and len({c.id for c in classes}) == 4
    assert [classes[n].name for n in label.classes] == ["sky", "road", "car"]
    verify_datasets([name], [name])
    assert picture_files(name) == [str(tmp_path / f"images/{n}.png") for n in range(2)]
    evaluator = PanopticEvaluator(name, classes=CLASSES)
    inputs = [{"file_name": file} for file in picture_files(name)]
    evaluator.process(inputs, [detectron2_outputs(street(), CLASSES)] * 2)
    scores = evaluator.evaluate()["panoptic_seg"]
    assert (scores["PQ_th"], scores["PQ_st"], scores["TP"]) == (100, 100, 6)
    assert main(["check", name, "--output", str(tmp_path / "sheets")]) == 0


@pytest.mark.parametrize(
    "metadata",
    [{}, {"thing_classes": NAMES, "stuff_classes": NAMES}, tables({7: 1, 41: 3}, {3: 0, 20: 2})],
)
def test_register_coco_panoptic_with_partial_metadata_equals_its_json(metadata, tmp_path):
    path, name = write_dataset(tmp_path, [street()] * 2), f"coco_{uuid.uuid4().hex}"
    parts = (str(tmp_path / part) for part in ("images", "panoptic", "panoptic.json"))
    register_coco_panoptic(name, metadata, *parts)
    assert (labelled_records(name), dataset_classes(name)) == (labelled_records(path), CLASSES)
    assert_usable_everywhere(name, tmp_path)


FORMS = {
    "all names twice": ({"thing_classes": NAMES, "stuff_classes": NAMES}, SHARED),
    "things among the stuff": (
        {"thing_classes": ["car", "person"], "stuff_classes": NAMES},
        SHARED,
    ),
    "separate names": (SEPARATE_NAMES, SEPARATE),
    "separate tables": (SEPARATE_NAMES | tables({0: 0, 1: 1}, {0: 0, 1: 1}), SEPARATE),
    "stuff from 1": (
        {"thing_classes": ["car", "person"], "stuff_classes": ["things", "sky", "road"]}
        | tables({7: 0, 41: 1}, {0: 0, 3: 1, 20: 2}),
        {"sky": 1, "car": 0, "road": 2},
    ),
    "gaps": (
        SEPARATE_NAMES | tables({7: 2, 41: 9}, {3: 1, 20: 5}),
        {"sky": 1, "car": 2, "road": 5},
    ),
    "things in both tables": (
        {"thing_classes": ["car", "person"], "stuff_classes": NAMES}
        | tables({7: 1, 41: 3}, {3: 0, 7: 1, 20: 2, 41: 3}),
        SHARED,
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_users_function_is_a_source_a_target_and_a_test_set(form, tmp_path):
    name = register(tmp_path, *FORMS[form])
    before = repr(DatasetCatalog.get(name))
    assert_usable_everywhere(name, tmp_path)
    assert repr(DatasetCatalog.get(name)) == before


def test_unstated_kinds_are_inferred_with_a_warning(tmp_path, caplog):
    name = register(tmp_path, FORMS["all names twice"][0], isthing=False)
    DatasetCatalog.get(name)[0]["annotations"] = [{"category_id": 1}]
    assert dataset_classes(name).same_as(CLASSES)
    assert "they are: car, person" in caplog.text and "`isthing`" in caplog.text


@pytest.mark.parametrize(
    ("metadata", "numbers", "message"),
    [
        ({}, SHARED, "neither thing_classes nor stuff_classes"),
        (tables({7: 1}, {3: 0, 20: 2}), SHARED, "thing_classes has 0 names"),
        (
            {"thing_classes": ["sky", "car"]},
            SHARED,
            "0.png: category_id 2 is not in .*thing_classes",
        ),
        (FORMS["separate tables"][0], SEPARATE, "0 is in both thing_classes and stuff_classes"),
        ({"thing_classes": ["a", "A", "b"]}, SHARED, "two classes 'a'"),
    ],
)
def test_unusable_metadata_is_named(metadata, numbers, message, tmp_path, capsys):
    name = register(tmp_path, metadata, numbers, isthing=False)
    with pytest.raises(UserError, match=message):
        source_records(tiny_config({"DATASETS.TRAIN": name}))
    assert main(["check", name, "--output", str(tmp_path / "sheets")]) == 1
    assert "thing_classes" in capsys.readouterr().err
    assert len(picture_files(name)) == 2


def test_only_a_users_function_may_leave_png_ids_unlisted(tmp_path):
    name = register(tmp_path, *FORMS["all names twice"])
    assert "unlisted_ids_are_void" not in labelled_records(str(tmp_path))[0]
    DatasetCatalog.get(name)[0]["segments_info"].pop(0)
    (record, _) = source_records(tiny_config({"DATASETS.TRAIN": name}))
    assert (read_pair(record)[1].ids == 0).equal(street().ids == 1)


def test_images_with_equal_ids_are_told_apart_by_their_files(tmp_path):
    name = register(tmp_path, *FORMS["all names twice"])
    labels = [street(), street().warp(lambda ids: ids.flip(0))]
    save_ids(labels[1].ids * 4099, tmp_path / "panoptic/1.png")
    for record in DatasetCatalog.get(name):
        record["image_id"] = 0
    evaluator = PanopticEvaluator(name, classes=CLASSES)
    evaluator.process(DatasetCatalog.get(name), [detectron2_outputs(x, CLASSES) for x in labels])
    assert evaluator.evaluate()["panoptic_seg"]["PQ"] == 100
