import shutil

import pytest
from PIL import Image

from tests.data import tool_files as tools
from tests.data.tool_files import SCENE, expected, put, read_back, write_yolo, yolo_rows
from unida_d2.data.catalog import picture_files

NAMES = "names: [car, person]\n"


@pytest.mark.parametrize(
    ("images", "text"),
    [
        ("images/train", "path: /elsewhere/set\ntrain: images/train\nval:\n" + NAMES),
        ("images/train", "path: ../datasets/set\ntrain: [images/train]\n" + NAMES),
        ("train/images", "train: ../train/images\nval: ../valid/images\nnc: 2\n" + NAMES),
        ("train/images", "train: C:\\set\\train\\images\nnames:\n  1: person\n  0: car\n"),
        ("train/images", "train: /content/set/train/images\ndownload: exit(1)\n" + NAMES),
        ("images/train", "train: list.txt\n" + NAMES),
    ],
)
def test_layouts(images, text, tmp_path):
    root = tmp_path / "images/set"
    write_yolo(root, [SCENE], images=images)
    put(root / "list.txt", f"./{images}/0.png\r\n\r\n")
    put(root / "data.yaml", text)
    split = root / images.removesuffix("/images")
    for name in (root, root / "data.yaml", f"{root}@train", split, root / images):
        assert read_back(name) == [expected(SCENE)]
        assert picture_files(str(name)) == [str(root / images / "0.png")]


def test_a_copy_does_not_read_the_original(tmp_path):
    write_yolo(tmp_path / "a", [SCENE])
    for text in (f"path: {tmp_path}/a\ntrain: images/train", f"train: {tmp_path}/a/images/train"):
        put(tmp_path / "a/data.yaml", f"{text}\n{NAMES}")
        copy = shutil.copytree(tmp_path / "a", tmp_path / "b", dirs_exist_ok=True)
        assert picture_files(f"{copy}/data.yaml") == [f"{copy}/images/train/0.png"]


def test_names_come_from_classes_txt_or_the_count(tmp_path):
    put(write_yolo(tmp_path, [SCENE]), "train: images/train\nnc: 2")
    assert list(tools.kinds(tmp_path)) == ["class_0", "class_1"]
    put(tmp_path / "data.yaml", "train: images/train\nnc: 3\n" + NAMES)
    tools.assert_refused(tmp_path, r"data\.yaml: nc is 3, but it has 2 names")
    (tmp_path / "data.yaml").unlink()
    tools.assert_refused(tmp_path, "no data.yaml or classes.txt")
    put(tmp_path / "classes.txt", "\ufeffcar\r\nperson\r\n")
    assert read_back(tmp_path) == [expected(SCENE)]


def test_rows_repeat_overlap_and_leave_the_picture(tmp_path):
    write_yolo(tmp_path, [[]])
    rows = yolo_rows([("person", 2, 2, 13, 13)] * 2) + "0 -0.01 0 1.002 0 1.002 1 -0.01 1\n\n"
    put(tmp_path / "labels/train/0.txt", rows)
    assert tools.areas(tmp_path) == [("car", 24 * 36 - 121), ("person", 121)]


def test_shares_are_of_the_picture_as_a_viewer_shows_it(tmp_path):
    write_yolo(tmp_path, [SCENE])
    (tmp_path / "images/train/0.png").unlink()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", tools.SIZE).save(tmp_path / "images/train/0.jpg", exif=exif)
    assert read_back(tmp_path) == [expected(SCENE)]


def test_a_missing_label_is_a_picture_without_objects_unless_all_are_missing(tmp_path):
    write_yolo(tmp_path, [SCENE] * 2)
    read_back(tmp_path)
    (tmp_path / "labels/train/1.txt").unlink()
    assert read_back(tmp_path) == [expected(SCENE), set()]
    (tmp_path / "labels").rename(tmp_path / "txt")
    tools.assert_refused(tmp_path, "no picture has a label file")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("0 0.5 0.5 0.2 0.2", "it is a box"),
        ("0 2 2 12 2 12 12", "shares of the width"),
        ("0 nan 0 1 0 1 1", "shares of the width"),
        ("2 0 0 1 0 1 1", "class 2 is not among"),
        ("0 0 0 1 0 1 1 0.9", "three points"),
        ("0 0,1 0 1 0 1 1", "0,1"),
    ],
)
def test_a_bad_row_is_named(row, message, tmp_path):
    write_yolo(tmp_path, [[]])
    put(tmp_path / "labels/train/0.txt", yolo_rows(SCENE[:1]) + row)
    tools.assert_refused(tmp_path, rf"0\.txt: line 2: .*{message}")
