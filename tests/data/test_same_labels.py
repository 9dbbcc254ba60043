"""The same labels give the same training targets and score in every format."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data import tool_files as tools
from tests.data.tool_files import NAMES, SCENE, painted, put
from tests.helpers import tiny_config, write_dataset
from unida_d2.data.catalog import dataset_classes, labelled_records, picture_files
from unida_d2.data.loading.augmentation import Views
from unida_d2.data.loading.samples import SampleReader
from unida_d2.data.pairs import read_pair
from unida_d2.data.source import source_classes, source_records
from unida_d2.evaluation.evaluator import PanopticEvaluator
from unida_d2.structures import Classes, PanopticLabel

CATEGORIES = [{"id": n, "name": name, "isthing": 1} for n, name in enumerate(NAMES, 1)]
CFG = tiny_config()


def as_label(scene):
    return PanopticLabel.of(torch.tensor(painted(scene)), [NAMES.index(row[0]) for row in scene])


def label_images(dtype, **names):
    def write(root, scenes):
        tools.write_masks(root, [painted(scene, dtype=dtype) * 3 for scene in scenes], **names)

    return write


WITH_CLASSES = {
    "panoptic": lambda root, scenes: write_dataset(root, map(as_label, scenes), CATEGORIES),
    "coco": tools.write_coco,
    "yolo": tools.write_yolo,
    "labelme": tools.write_labelme,
    "voc": tools.write_voc,
}
OF_ONE_CLASS = {
    "cellpose": label_images(np.uint16, picture="{}_img.tif", mask="{}_masks.png"),
    "stardist": label_images(np.int64, picture="images/{}.tif", mask="masks/{}.tif"),
    "mask per object": tools.write_object_masks,
}


@st.composite
def scenes(draw, fewest=0):
    """Boxes in the cells of a grid. They may touch each other and the picture's edges."""
    scene = []
    for cell in sorted(draw(st.sets(st.integers(0, 5), min_size=fewest))):
        left, top = (12 * n + draw(st.integers(0, 5)) for n in (cell % 3, cell // 3))
        right, bottom = (12 * n + draw(st.integers(7, 12)) for n in (cell % 3, cell // 3))
        scene.append((draw(st.sampled_from(NAMES)), left, top, right, bottom))
    return scene


def targets(name):
    cfg = CFG.clone()
    cfg.defrost()
    cfg.DATASETS.TRAIN = (name,)
    classes = source_classes(cfg)
    reader = SampleReader(Views(cfg), classes)
    labels = (reader.training_label(read_pair(record)[1]) for record in source_records(cfg))
    return [tools.segments(x.drop_empty(), [*classes.names, "background"]) for x in labels]


def score(name, predictions):
    evaluator = PanopticEvaluator(name, classes=Classes.from_coco(CATEGORIES))
    for record, label in zip(labelled_records(name), predictions, strict=True):
        evaluator.add(record, label)
    results = evaluator.evaluate()
    return {k: f"{v:.6f}" for k, v in (results["panoptic_seg"] | results["sem_seg"]).items()}


@settings(max_examples=8)
@given(first=scenes(fewest=2), second=scenes())
def test_every_format_gives_the_same_targets_and_score(first, second, tmp_path_factory):
    both, results = [first, second], []
    predictions = [as_label(scene).warp(lambda ids: ids.roll(1, 1)) for scene in both]
    for write in WITH_CLASSES.values():
        write(root := tmp_path_factory.mktemp("set"), both)
        assert tools.read_back(root) == list(map(tools.expected, both))
        results.append((targets(str(root)), score(str(root), predictions)))
    assert results[1:] == results[:-1]


@pytest.mark.parametrize("form", OF_ONE_CLASS)
@settings(max_examples=8)
@given(first=scenes(fewest=2), second=scenes(fewest=1))
def test_formats_of_one_class_give_the_same_objects(form, first, second, tmp_path_factory):
    OF_ONE_CLASS[form](root := tmp_path_factory.mktemp("set"), [first, second])
    assert tools.read_back(root) == [tools.expected(x, "object") for x in (first, second)]


@pytest.mark.parametrize("form", WITH_CLASSES | OF_ONE_CLASS)
def test_a_target_is_the_pictures_and_the_folder_is_never_written_to(form, tmp_path):
    (WITH_CLASSES | OF_ONE_CLASS)[form](tmp_path, [SCENE, SCENE[:2]])
    before = tools.snapshot(tmp_path)
    records = labelled_records(str(tmp_path))
    assert picture_files(str(tmp_path)) == [record["file_name"] for record in records]
    assert len({record["image_id"] for record in records}) == 2
    assert tools.snapshot(tmp_path) == before


@pytest.mark.parametrize("form", ["coco", "yolo", "labelme", "voc"])
def test_a_target_does_not_depend_on_its_labels(form, tmp_path):
    WITH_CLASSES[form](tmp_path, [SCENE] * 2)
    pictures = picture_files(str(tmp_path))
    for file in tmp_path.rglob("*"):
        if file.suffix in (".json", ".txt", ".yaml"):
            file.write_bytes(b"\xff{")
    assert picture_files(str(tmp_path)) == pictures and len(pictures) == 2


@pytest.mark.parametrize("form", WITH_CLASSES)
def test_the_class_file_names_the_stuff_also_after_an_edit(form, tmp_path):
    WITH_CLASSES[form](tmp_path, [SCENE])
    assert all(c.isthing for c in dataset_classes(str(tmp_path)))
    put(tmp_path / "classes.yaml", "stuff: [Car]")
    assert tools.kinds(tmp_path).items() >= {"car": False, "person": True}.items()
    assert dataset_classes(str(tmp_path)).things.names == ["person"]
    cars = [pixels for name, _, pixels in targets(str(tmp_path))[0] if name == "car"]
    assert list(map(len, cars)) == [140]


@pytest.mark.parametrize("form", ["coco", "yolo", "labelme", "voc"])
def test_ignored_pixels_are_neither_background_nor_scored(form, tmp_path):
    WITH_CLASSES[form](tmp_path, [SCENE])
    put(tmp_path / "classes.yaml", "ignore: person")
    (target,) = targets(str(tmp_path))
    assert sorted(len(pixels) for *_, pixels in target) == [40, 100, 24 * 36 - 200]
    on_void = as_label([("car", *row[1:]) for row in SCENE])
    assert score(str(tmp_path), [on_void])["PQ"] == "100.000000"


@pytest.mark.parametrize("form", ["coco", "yolo", "labelme", "voc"])
def test_the_background_can_be_a_class(form, tmp_path):
    WITH_CLASSES[form](tmp_path, [SCENE])
    put(tmp_path / "classes.yaml", "stuff: [background]")
    assert tools.kinds(tmp_path) == {"car": True, "person": True, "background": False}
    assert ("background", 24 * 36 - 200) in tools.areas(tmp_path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stuf: [car]", "unknown key stuf"),
        ("stuff: [cat]", "stuff lists cat, but the classes are"),
        ("stuff: [car]\nthings: [CAR]", "under both things and stuff"),
        ("stuff: [car]\nstuff: [person]", "line 2: stuff is set twice"),
        ("stuff: {car: 1}", "must be a list"),
        ("masks: objects", "classes or instances"),
        ("- car", "KEY: VALUE"),
        ("stuff: [car", "expected"),
    ],
)
def test_a_bad_class_file_is_named(text, message, tmp_path):
    tools.write_coco(tmp_path, [SCENE])
    put(tmp_path / "classes.yaml", text)
    tools.assert_refused(tmp_path, rf"classes\.yaml: .*{message}")
