"""Class masks and instance label images."""

import numpy as np
import pytest
from PIL import Image

from tests.data import tool_files as tools
from tests.data.tool_files import SCENE, areas, expected, painted, palette, put, write_masks
from unida_d2.data.catalog import picture_files

CLASSES = painted(SCENE, {"car": 1, "person": 2})
COLOURS = np.array([[9, 9, 200], [128, 128, 128], [0, 0, 0]], np.uint8)
NAMED = [("background", 664), ("car", 140), ("person", 60)]
LABELMAP = "# label:color_rgb:parts:actions\n{}\nperson:0,0,0::\n"
CVAT = LABELMAP.format("background:9,9,200::\ncar:128,128,128::")
APART = painted(SCENE[::2]) > 0


@pytest.mark.parametrize(
    ("mask", "file", "text"),
    [
        (CLASSES, "class_names.txt", "\ufeff__ignore__\r\n_background_\r\ncar\r\nperson\r\n"),
        (palette(CLASSES), "_classes.csv", "Pixel Value, Class\n0, background\n2, person\n1, car"),
        (np.dstack([CLASSES] * 3), "classes.yaml", "names: [background, car, person]"),
        (CLASSES * 100, "classes.yaml", "names: {100: car, 200: person}"),
        (CLASSES.astype(np.uint16) * 300, "classes.yaml", "names: {300: car, 600: person}"),
        (COLOURS[CLASSES], "labelmap.txt", CVAT),
        (palette(2 - CLASSES, COLOURS[::-1].ravel().tolist()), "labelmap.txt", CVAT),
        (CLASSES, "labelmap.txt", CVAT),
        (
            COLOURS[CLASSES],
            "classes.yaml",
            "names:\n 9,9,200: background\n '#808080': car\n 0, 0, 0: person",
        ),
    ],
)
def test_tables_of_names(mask, file, text, tmp_path):
    write_masks(tmp_path, [mask])
    put(tmp_path / file, text)
    assert areas(tmp_path) == NAMED and not any(tools.kinds(tmp_path).values())


@pytest.mark.parametrize(
    ("picture", "mask", "name"),
    [
        ("{}.jpg", "{}_mask.png", ""),
        ("img_{}.jpg", "mask_{}.png", ""),
        ("seg_{}.jpg", "seg_{}_mask.png", ""),
        ("Images/a/{}.JPG", "Ground Truth/a/{}_gt.png", ""),
        ("{}.jpg", "masks/{}.jpg.png", ""),
        ("images/val/{}.jpg", "annotations/val/{}.png", "/images/val"),
        ("val_images/{}.jpg", "val_masks/{}.png", ""),
        ("valid/{}.jpg", "valid/{}_mask.png", "@val"),
    ],
)
def test_layouts(picture, mask, name, tmp_path):
    write_masks(tmp_path, [CLASSES] * 2, picture, mask)
    records, classes = tools.load(f"{tmp_path}{name}")
    pairs = [(r["file_name"], r["label_file_name"]) for r in records]
    assert pairs == [tuple(str(tmp_path / x.format(n)) for x in (picture, mask)) for n in (0, 1)]
    assert classes.names == ["background", "class_1", "class_2"]


@pytest.mark.parametrize(
    "mask",
    [
        APART,
        APART.astype(np.uint8),
        APART.astype(np.uint8) * 255,
        np.dstack([APART] * 3).astype(np.uint8) * 255,
        np.dstack([APART * 0] * 3 + [APART * 255]).astype(np.uint8),
    ],
)
def test_a_mask_of_two_values_is_background_and_one_class(mask, tmp_path):
    write_masks(tmp_path, [mask, CLASSES * 0, APART.astype(np.uint8) * 255])
    assert areas(tmp_path) == [("background", 704), ("foreground", 160)]
    put(tmp_path / "classes.yaml", "names: [background, crack]\nthings: [crack]\nmasks: classes")
    assert areas(tmp_path) == [("crack", 60), ("crack", 100)]


def test_255_is_judged_by_the_whole_set(tmp_path):
    write_masks(tmp_path / "val", [APART.astype(np.uint8) * 255])
    write_masks(tmp_path / "train", [CLASSES])
    assert areas(tmp_path / "val") == [("background", 704), ("void", 160)]
    assert tools.load(tmp_path / "val")[1] == tools.load(tmp_path / "train")[1]
    write_masks(tmp_path / "train", [APART.astype(np.uint8) * 128])
    assert areas(tmp_path / "val") == [("background", 704), ("class_255", 160)]


def test_0_may_be_a_class(tmp_path):
    write_masks(tmp_path, [CLASSES])
    put(tmp_path / "class_names.txt", "road\ncar\nperson")
    assert areas(tmp_path) == [*NAMED[1:], ("road", 664)]


def test_pascal_voc(tmp_path):
    classes, objects = painted(SCENE, {"car": 7, "person": 15}), painted(SCENE)
    classes[0] = objects[0] = 255
    for stem in ("2007_000001", "2007_000002", "2007_000003"):
        tools.photo(tmp_path / f"JPEGImages/{stem}.jpg")
    for stem in ("2007_000001", "2007_000002"):
        put(tmp_path / f"SegmentationClass/{stem}.png", palette(classes))
        put(tmp_path / f"SegmentationObject/{stem}.png", palette(objects))
    for number, split in enumerate(("train", "val", "test"), 1):
        put(tmp_path / f"ImageSets/Segmentation/{split}.txt", f"2007_00000{number}\r\n")
    void = ("void", True, frozenset(range(36)))
    assert tools.read_back(f"{tmp_path}@val") == [expected(SCENE) | {void}]
    assert sum(tools.kinds(f"{tmp_path}@train").values()) == 20
    assert picture_files(f"{tmp_path}@test") == [f"{tmp_path}/JPEGImages/2007_000003.jpg"]


def test_a_class_that_no_object_has_is_stuff(tmp_path):
    tools.write_voc(tmp_path, [SCENE])
    put(tmp_path / "SegmentationObject/0.png", palette(painted(SCENE[:2])))
    assert tools.kinds(tmp_path) == {"background": False, "car": True, "person": False}


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint32, np.int64, np.float32])
def test_label_images_are_read_as_stored(dtype, tmp_path):
    ids = painted(SCENE, dtype=dtype) * 40
    ids[20:22, :2] = 40
    wanted = [("object", 40), ("object", 60), ("object", 104)]
    if np.issubdtype(dtype, np.signedinteger):
        ids[0], wanted = -1, [*wanted, ("void", 36)]
    write_masks(tmp_path, [ids], "images/{}.tif", "masks/{}.tif")
    assert areas(tmp_path) == wanted


def test_cellposes_other_files_are_passed_over(tmp_path):
    write_masks(tmp_path, [painted(SCENE)], "{}.tif", "{}_masks.png")
    put(tmp_path / "0_flows.tif", np.random.default_rng(0).random((5, 24, 36)))
    put(tmp_path / "0_cp_masks.png", CLASSES)
    put(tmp_path / "0_seg.npy", "not opened")
    put(tmp_path / "classes.yaml", "names: [cell]")
    assert tools.read_back(tmp_path) == [expected(SCENE, "cell")]
    (tmp_path / "0_masks.png").unlink()
    tools.assert_refused(tmp_path, r"0_seg\.npy: .* save the masks as PNG")


def test_a_binary_mask_is_never_one_giant_object(tmp_path, caplog):
    write_masks(tmp_path, [APART.astype(np.uint8) * 255], "{}.tif", "{}_masks.png")
    assert areas(tmp_path) == [("object", 60), ("object", 100)]
    assert "each connected piece is taken as one" in caplog.text


def test_8_bit_masks_are_judged_by_their_values_and_the_user_can_choose(tmp_path):
    write_masks(tmp_path, [painted(SCENE), painted(SCENE[:2])])
    assert tools.kinds(tmp_path) == {"object": True}
    put(tmp_path / "classes.yaml", "masks: classes")
    assert len(tools.kinds(tmp_path)) == 4


def test_masks_of_single_objects_may_overlap(tmp_path):
    tools.write_object_masks(tmp_path, [[("a", 2, 2, 4, 4), ("a", 0, 0, 9, 9)]])
    assert areas(tmp_path) == [("object", 4), ("object", 77)]
    put(tmp_path / "id0/masks/1.png", CLASSES)
    tools.assert_refused(tmp_path, r"1\.png: expected 0 and one other value")


def smoothed():
    y, x = np.mgrid[:15, :23]
    disc = Image.fromarray((np.hypot(x - 11, y - 7) < 5).astype(np.uint8) * 255)
    return disc.resize(tools.SIZE[::-1], Image.Resampling.BILINEAR)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("0.jpg", CLASSES * 100, "JPEG changes"),
        ("0.png", smoothed(), "many values along its edges"),
        ("0.png", CLASSES[:20], "is 36x20"),
        ("0.png", "text", "not a picture"),
        ("0.tif", np.stack([CLASSES] * 5), "a stack"),
        ("0.tif", np.stack([CLASSES] * 3), "a stack"),
        ("0.tif", CLASSES / 3, "not whole numbers"),
    ],
)
def test_a_bad_mask_is_named(file, content, message, tmp_path):
    write_masks(tmp_path, [content], mask=f"masks/{file}")
    tools.assert_refused(tmp_path, rf"masks/{file}.*{message}")


def test_an_unnamed_value_and_a_second_mask_are_named(tmp_path):
    write_masks(tmp_path, [CLASSES])
    put(tmp_path / "class_names.txt", "background\ncar")
    tools.assert_refused(tmp_path, r"0\.png: its value 2 is not in .*class_names\.txt")
    put(tmp_path / "_classes.csv", "Pixel Value, Class\n0, background\n1,")
    tools.assert_refused(tmp_path, r"_classes\.csv: 1 has no name")
    put(tmp_path / "masks/0.tif", CLASSES)
    tools.assert_refused(tmp_path, r"both .*0\.png and .*0\.tif could be its mask")
