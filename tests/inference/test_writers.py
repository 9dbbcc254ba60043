"""Each writer's dataset is opened by our reader of that format."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage

from tests.helpers import CAR, CLASSES, PERSON, ROAD, SKY, noise, street
from unida_d2.data.io.images import read_picture
from unida_d2.data.io.overlay import overlay
from unida_d2.data.locate import dataset_at
from unida_d2.data.pairs import read_pair
from unida_d2.inference import outputs
from unida_d2.inference.inputs import find_inputs, read_items
from unida_d2.inference.writers import WRITERS
from unida_d2.structures import Classes, PanopticLabel
from unida_d2.utils.errors import UserError, raise_error

RING = np.pad(np.pad([[4]], 1), 1, constant_values=3)  # a one-pixel thing in another's hole
PARTS = np.array([[3, 0, 0, 3], [0, 1, 1, 0], [4, 0, 0, 4], [4, 2, 2, 4]])
WORDS = "x X images masks labels train val x_masks mask_1 x_flows x_img classes data .x x.jpg"
NAMES = st.sampled_from([*WORDS.split(), "a b", "é 細胞", "#1: 'x'", "100%", "-"])


@st.composite
def id_maps(draw):
    ids = draw(arrays(np.int64, st.tuples(*[st.integers(1, 9)] * 2), elements=st.integers(0, 5)))
    return np.kron(ids, np.ones(draw(st.tuples(*[st.integers(1, 3)] * 2)), np.int64))


def label_of(ids):
    return PanopticLabel.of(torch.tensor(ids), [SKY, ROAD, CAR, CAR, PERSON]).drop_empty()


TWO_CARS = label_of(RING)


def write(root, labels, forms, classes=CLASSES):
    """`labels` has the label for each picture's file name. Those that are missing are made."""
    for seed, (name, label) in enumerate(labels.items()):
        if not (path := root / "in" / name).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(noise(*label.size, seed).permute(1, 2, 0).numpy()).save(path)
    by_path = {root / "in" / name: label for name, label in labels.items()}
    inputs = find_inputs(list(by_path))
    with outputs.writing_outputs(root / "out", classes, forms, inputs) as written:
        for item in read_items(inputs, 1, raise_error):
            written.add(item, by_path[item.source.path], None, None)
    return root / "out"


def read(folder):
    """Returns the classes, and the label for each picture's bytes."""
    records, metadata = dataset_at(str(folder)).load()
    pairs = [read_pair(record) for record in records]
    return Classes.from_metadata(metadata), {picture.tobytes(): x for picture, x in pairs}


def round_trip(form, labels, classes=CLASSES):
    with tempfile.TemporaryDirectory() as folder:
        found, by_picture = read(write(Path(folder), labels, [form], classes) / form)
        assert len(by_picture) == len(labels)
        return found, [by_picture[read_picture(Path(folder, "in", n)).tobytes()] for n in labels]


def segments(label, classes, things_only=False):
    """Each segment's class and pixels, whatever their numbers."""
    label = label.merge_stuff(torch.tensor(classes.isthing))
    found = [
        (classes[number], tuple(np.flatnonzero(label.ids == id_).tolist()))
        for id_, number in enumerate(label.classes.tolist(), 1)
    ]
    if things_only:
        return sorted(pixels for c, pixels in found if c.isthing)
    return sorted((c.key, c.isthing, pixels) for c, pixels in found)


def with_parts_as_things(label):
    ids, classes = np.zeros(label.size, np.int64), []
    for id_, number in enumerate(label.classes.tolist(), 1):
        parts, count = ndimage.label(label.ids == id_, np.ones((3, 3)))
        ids += (parts + len(classes)) * (parts > 0)
        classes += [number] * count
    return PanopticLabel.of(torch.from_numpy(ids), classes)


@pytest.mark.parametrize("form", WRITERS)
@example(ids=RING)
@example(ids=PARTS)
@example(ids=np.zeros((1, 1), np.int64))
@given(ids=id_maps())
def test_every_pixel_comes_back(form, ids):
    label = with_parts_as_things(label_of(ids)) if form == "yolo" else label_of(ids)
    classes, (found, _) = round_trip(form, {"a.png": label, "b.png": TWO_CARS})
    things_only = form == "label-images"
    assert segments(found, classes, things_only) == segments(label, CLASSES, things_only)
    assert things_only or classes.same_as(CLASSES)


@given(ids=id_maps())
def test_yolo_joins_the_parts_of_a_thing_by_thin_lines(ids):
    mask = np.isin(ids, (3, 4))
    _, (found, _) = round_trip("yolo", {"a.png": label_of(3 * mask), "b.png": TWO_CARS})
    drawn, parts = found.ids.numpy() > 0, ndimage.label(mask, np.ones((3, 3)))[1]
    assert len(found) == min(parts, 1) and drawn[mask].all()
    assert (drawn & ~mask).sum() <= max(parts - 1, 0) * max(mask.shape)


@pytest.mark.parametrize("form", WRITERS)
@example(paths=[(["a"], "x", ".png"), (["b"], "x", ".png"), ([], "a_x", ".png")])
@example(paths=[([], "x", ".png"), ([], "x_masks", ".tif"), ([], "x_flows", ".png")])
@given(
    paths=st.lists(
        st.tuples(st.lists(NAMES, max_size=2), NAMES, st.sampled_from([".png", ".TIF", ".tga"])),
        min_size=1,
        max_size=4,
    )
)
def test_each_picture_keeps_its_label_whatever_its_name(form, paths):
    names = dict.fromkeys("/".join([*folders, stem + suffix]) for folders, stem, suffix in paths)
    labels = {name: label_of(np.pad(RING, (n, 9 - n))) for n, name in enumerate(names)}
    classes, found = round_trip(form, labels)
    expected = [segments(label, CLASSES, True) for label in labels.values()]
    assert [segments(label, classes, True) for label in found] == expected


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize("name", ["no", "010", "a: b, #c", "two\nlines", '细胞 "x"', "null"])
def test_a_class_keeps_its_name_and_kind(form, name):
    rows = [{"id": 5, "name": name, "isthing": 1}, {"id": 0, "name": f"{name}2", "isthing": 0}]
    own = Classes.from_coco(rows)
    label = PanopticLabel.of(TWO_CARS.ids, [0, 0])
    classes, _ = round_trip(form, {"a.png": label}, own)
    assert classes.ordered_like(own.things if form == "label-images" else own)


def test_pycocotools_reads_the_coco_file(tmp_path):
    labels = {"a.png": label_of(PARTS), "b.png": street()}
    coco = COCO(write(tmp_path, labels, ["coco"]) / "coco/annotations/instances_default.json")
    assert {i: image["file_name"] for i, image in coco.imgs.items()} == {1: "a.png", 2: "b.png"}
    assert list(coco.anns) == list(range(1, 8))
    for image_id, label in enumerate(labels.values(), 1):
        for id_, annotation in enumerate(coco.imgToAnns[image_id], 1):
            assert np.array_equal(coco.annToMask(annotation), label.ids == id_)
            assert annotation["category_id"] == CLASSES[label.classes[id_ - 1]].id
            assert annotation["area"] == label.areas()[id_ - 1]


def test_a_picture_is_copied_unless_tools_would_show_it_differently(tmp_path):
    (folder := tmp_path / "in").mkdir()
    exif, label = Image.Exif(), street(20, 30)
    exif[0x0112] = 6
    Image.effect_noise((20, 30), 50).save(folder / "turned.jpg", exif=exif)
    tifffile.imwrite(folder / "deep.tif", np.arange(600, dtype="u2").reshape(20, 30))
    tifffile.imwrite(folder / "pages.tif", np.ones((2, 20, 30), "u1"), photometric="minisblack")
    names = "turned.jpg", "deep.tif", "pages.tif"
    out = write(tmp_path, dict.fromkeys(names, label), ["labelme"]) / "labelme"
    named = {json.loads(file.read_text())["imagePath"] for file in out.glob("*.json")}
    assert named == {"turned.png", "deep.tif", "pages_000000.png", "pages_000001.png"}
    assert (out / "deep.tif").read_bytes() == (folder / "deep.tif").read_bytes()
    assert not (out / "deep.tif").samefile(folder / "deep.tif")
    assert np.array_equal(Image.open(out / "turned.png"), read_picture(folder / "turned.jpg"))


def test_label_images_number_more_things_than_sixteen_bits_hold(tmp_path):
    ids = torch.arange(1, 2**16 + 1).view(256, 256)
    out = write(tmp_path, {"a.png": PanopticLabel.of(ids, [CAR] * 2**16)}, ["label-images"])
    assert np.array_equal(tifffile.imread(out / "label-images/a_masks.tif"), ids)


def test_label_images_of_a_model_without_things_are_refused_before_anything_is_written(tmp_path):
    with pytest.raises(UserError, match="this model has none"):
        write(tmp_path, {"a.png": street()}, ["label-images"], Classes(CLASSES[:1]))
    assert not (tmp_path / "out").exists()


@given(ids=id_maps(), pixels=st.integers(1, 60))
def test_overlays_drawn_in_bands_equal_whole_ones(ids, pixels):
    labels, picture = [label_of(ids), label_of(5 - ids)], noise(*ids.shape).permute(1, 2, 0).numpy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(outputs, "_DRAWN_AT_ONCE", pixels)
        found = outputs._overlays(picture, labels, CLASSES)
    assert np.array_equal(found, np.hstack([overlay(picture, x, CLASSES) for x in labels]))
