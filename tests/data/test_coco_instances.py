import uuid

import numpy as np
import pytest
from detectron2.data.datasets import register_coco_instances
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as coco_mask

from tests.data import tool_files as tools
from tests.data.tool_files import SCENE, SIZE, expected, polygon, put, read_back
from unida_d2.data.catalog import labelled_records, picture_files
from unida_d2.data.check.survey import survey
from unida_d2.data.formats.coco import rle
from unida_d2.data.locate import dataset_at
from unida_d2.utils.errors import UserError


def edited(root, change, scene=SCENE):
    file, content = tools.write_coco(root, [scene]), tools.coco_json([scene])
    change(content)
    return put(file, content)


def first(**fields):
    return lambda content: content["annotations"][0].update(fields)


POINTS = st.lists(st.tuples(*[st.integers(-500, 4000)] * 2), min_size=3, max_size=6)
POLYGONS = st.lists(POINTS.map(lambda p: (np.ravel(p) / 100).tolist()), min_size=1, max_size=2)
MASKS = arrays(np.uint8, SIZE, elements=st.integers(0, 1))


@given(st.lists(POLYGONS | MASKS.map(tools.compressed) | MASKS.map(tools.plain_rle), max_size=4))
def test_painting_equals_pycocotools(segmentations):
    masks = []
    for given_ in segmentations:
        if isinstance(given_, list):
            encoded = coco_mask.merge(coco_mask.frPyObjects(given_, *SIZE))
        else:
            plain = isinstance(given_["counts"], list)
            encoded = coco_mask.frPyObjects(given_, *SIZE) if plain else given_
        masks.append(coco_mask.decode(encoded) > 0)
    wanted = np.zeros(SIZE, int)
    for number, mask in sorted(enumerate(masks, 1), key=lambda row: -row[1].sum()):
        wanted[mask] = number
    objects = list(map(rle.areas_of, segmentations))
    assert np.array_equal(rle.paint(objects, [False] * len(objects), SIZE), wanted)


def test_hundreds_of_objects_in_a_large_picture():
    size = 3000, 4000
    boxes = [polygon(13 * n, 9 * n, 13 * n + 5, 9 * n + 4) for n in range(300)]
    ids = rle.paint(boxes, [False] * 300, size)
    assert np.bincount(ids.ravel())[1:].tolist() == [20] * 300 and ids[9 * 299, 13 * 299] == 300


@pytest.mark.parametrize(
    ("file", "images", "names"),
    [
        ("annotations/instances_{}2017.json", "{}2017", ["@val", "@val2017", "/val2017"]),
        ("annotations/instances_{}.json", "images/{}", ["@val", "/images/val"]),
        ("{}/_annotations.coco.json", "{}", ["@val", "/val", "/val/_annotations.coco.json"]),
        ("{}/labels.json", "{}/data", ["@val", "/val"]),
        ("{}.json", "pictures/{}", ["@val", "/val.json"]),
    ],
)
def test_layouts_with_splits(file, images, names, tmp_path):
    for split, scene in (("train", SCENE[:1]), ("val", SCENE)):
        tools.write_coco(tmp_path, [scene], file=file.format(split), images=images.format(split))
    for name in names:
        assert read_back(f"{tmp_path}{name}") == [expected(SCENE)]
        assert picture_files(f"{tmp_path}{name}") == [f"{tmp_path / images.format('val')}/0.png"]
    tools.assert_refused(tmp_path, "holds several datasets; name one of .*train")


def test_pictures_in_two_places_or_only_in_another_split_are_refused(tmp_path):
    file = tools.write_coco(tmp_path, [SCENE], images="train")
    tools.assert_refused(file, r"0\.png, are nowhere in .* another split")
    for folder in "ab":
        tools.photo(tmp_path / folder / "0.png")
    tools.assert_refused(file, r"0\.png is in both .*/a and .*/b")


def test_roboflows_heading_is_no_class_but_an_unused_one_is(tmp_path):
    def change(content):
        content["categories"] = [c | {"supercategory": "car"} for c in content["categories"]]
        content["categories"].append({"id": 0, "name": "cars", "supercategory": "none"})
        content["categories"][0]["supercategory"] = "cars"

    assert tools.kinds(edited(tmp_path, change, SCENE[:1])) == {"car": True, "person": True}


def test_small_objects_lie_on_large_ones_and_crowds_under_both(tmp_path):
    scene = [("car", 0, 0, 4, 4), ("person", 2, 2, 6, 6), ("car", 2, 2, 22, 22)]
    file = edited(tmp_path, first(iscrowd=1), scene)
    found = sorted((len(pixels), name, crowd) for name, crowd, pixels in read_back(file)[0])
    assert found == [(12, "car", True), (16, "person", False), (384, "car", False)]


def test_short_polygons_are_passed_over_and_boxes_are_counted(tmp_path, caplog):
    def change(content):
        content["annotations"][0]["segmentation"].insert(0, [1, 1, 5, 5])
        content["annotations"][1].update(segmentation=[], bbox=[1, 1, 4, 4], iscrowd=None)

    assert read_back(edited(tmp_path, change)) == [expected(SCENE[::2])]
    assert "1 annotations have no polygon or mask" in caplog.text
    assert "annotation 1 of 0.png" in caplog.text


@pytest.mark.parametrize(
    "change",
    [
        lambda c: [c["images"][0].pop(key) for key in ("width", "height")],
        lambda c: c["images"][0].update(id="0", width=36.0, file_name="D:\\x\\0.PNG"),
        lambda c: c["images"][0].update(file_name="../val/0.png"),
        first(segmentation=polygon(2, 2, 12, 12)[0], category_id="9", iscrowd=False),
    ],
)
def test_other_spellings(change, tmp_path):
    assert read_back(edited(tmp_path, change)) == [expected(SCENE)]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (first(category_id=1), "annotation 0: it has the unlisted category 1"),
        (first(segmentation=[[1, 1, 5, 5, 1, 5, 3]]), "0.png: a polygon has an odd number"),
        (first(segmentation=[[1, 1, 5, 5, 1, 1e9]]), "far outside"),
        (first(segmentation=[[1, 1, 5, 5, 1, float("nan")]]), "far outside"),
        (first(segmentation=[[[1, 1], [5, 5], [1, 5]]]), "one flat list"),
        (first(segmentation={"size": [36, 24], "counts": [864]}), r"has the size \[36, 24\]"),
        (first(segmentation={"size": [24, 36], "counts": [5, 9000]}), "do not add up"),
        (first(segmentation={"size": [24, 36], "counts": "b'5o"}), "damaged"),
        (lambda c: [a.pop("segmentation") for a in c["annotations"]], "only boxes"),
        (lambda c: c["annotations"][0].pop("image_id"), "'image_id' is missing"),
        (lambda c: c["images"].append(c["images"][0]), "image id 0 occurs 2 times"),
        (lambda c: (c["images"][0].update(width=40), c["annotations"].clear()), "is 40x24"),
    ],
)
def test_bad_files_are_named(change, message, tmp_path):
    tools.assert_refused(edited(tmp_path, change), rf"instances_val\.json.*{message}")


def test_a_set_of_crowds_is_warned_of(tmp_path):
    file = edited(tmp_path, lambda c: [a.update(iscrowd=1) for a in c["annotations"]])
    assert "is a crowd" in survey("set", dataset_at(str(file))).warnings[0]


def test_register_coco_instances_keeps_the_image_ids(tmp_path):
    file, name = tools.write_coco(tmp_path, [SCENE, []]), f"coco_{uuid.uuid4().hex}"
    register_coco_instances(name, {}, str(file), str(tmp_path / "val"))
    records = labelled_records(name)
    assert [(r["image_id"], len(r["segments_info"])) for r in records] == [(0, 3), (1, 0)]


def test_a_list_of_images_is_an_unlabelled_set(tmp_path):
    tools.photo(tmp_path / "test2017/unlisted.jpg")
    picture = tools.photo(tmp_path / "test2017/0.jpg")
    content = {"images": [{"id": 1, "file_name": "0.jpg"}], "categories": []}
    name = str(put(tmp_path / "annotations/image_info_test2017.json", content))
    assert picture_files(name) == [str(picture)]
    with pytest.raises(UserError, match="no labels"):
        labelled_records(name)
