import base64

import numpy as np
import pytest

from tests.data import tool_files as tools
from tests.data.tool_files import SCENE, areas, expected, photo, put, read_back, shapes
from unida_d2.data.catalog import picture_files


def write(root, drawn, file="x.json", picture="x.png", **fields):
    if picture:
        photo(root / picture)
    return put(root / file, {"imagePath": "x.png", "shapes": drawn, **fields})


def encoded(path):
    text = base64.b64encode(path.read_bytes()).decode()
    path.unlink()
    return text


def test_every_kind_of_shape(tmp_path, caplog):
    patch = encoded(put(tmp_path / "patch.png", np.tri(3, dtype=np.uint8)))
    drawn = [
        {"label": "box", "shape_type": "rectangle", "points": [[12, 12], [2, 2]]},
        {"label": "disc", "shape_type": "circle", "points": [[20, 5], [20, 7]]},
        {"label": "patch", "shape_type": "mask", "points": [[30, 20], [32, 22]], "mask": patch},
        {"label": "wire", "shape_type": "linestrip", "points": [[0, 0], [5, 5], [0, 9]]},
    ]
    write(tmp_path, drawn)
    assert areas(tmp_path) == [("box", 121), ("disc", 21), ("patch", 6)]
    assert list(tools.kinds(tmp_path)) == ["box", "disc", "patch"]
    assert "1 shapes have no area" in caplog.text and "linestrip in" in caplog.text


def test_groups_order_and_special_labels(tmp_path):
    drawn = shapes([*SCENE, ("Car ", 0, 20, 2, 22), ("_background_", 2, 2, 4, 4)])
    drawn += shapes([("__ignore__", 25, 10, 30, 11)])
    for shape in (drawn[0], drawn[2], drawn[3]):
        shape["group_id"] = 0
    write(tmp_path, drawn)
    found = [(name.lower(), area) for name, area in areas(tmp_path)]
    assert found == [("car", 40), ("car", 100), ("person", 55), ("void", 5)]


@pytest.mark.parametrize(
    ("file", "picture", "written"),
    [
        ("annotations/x.json", "images/x.png", "..\\images\\x.png"),
        ("annotations/y.json", "images/x.png", "C:\\old\\x.png"),
        ("labels/x.json", "images/x.jpg", "x.png"),
        ("new.json", "new.png", "old.png"),
    ],
)
def test_a_stale_picture_path(file, picture, written, tmp_path):
    write(tmp_path, shapes(SCENE), file, picture, imagePath=written)
    for name in (tmp_path, (tmp_path / file).parent):
        assert tools.load(name)[0][0]["file_name"] == str(tmp_path / picture)


def test_a_missing_picture_is_taken_from_the_json(tmp_path):
    write(tmp_path, shapes(SCENE), picture=None, imageData=encoded(photo(tmp_path / "x.png")))
    assert read_back(tmp_path) == [expected(SCENE)]


def test_a_picture_without_json_is_only_a_target(tmp_path, caplog):
    write(tmp_path, shapes(SCENE))
    write(tmp_path, [], "y.json", "y.png", imagePath="y.png")
    photo(tmp_path / "z.png")
    put(tmp_path / "notes.json", {"by": "me"})
    assert read_back(tmp_path) == [expected(SCENE), set()]
    assert "1 pictures have no JSON file" in caplog.text
    assert len(picture_files(str(tmp_path))) == 3


def test_a_label_that_labels_txt_lacks_is_warned_of(tmp_path, caplog):
    tools.write_labelme(tmp_path, [SCENE], ["CAR", "bus"])
    assert list(tools.kinds(tmp_path)) == ["CAR", "bus", "person"]
    assert "1 labels are not in the list of classes and are added, such as person" in caplog.text


def test_splits_agree_on_their_classes(tmp_path):
    write(tmp_path / "train", shapes(SCENE[:1]))
    write(tmp_path / "val", shapes(SCENE[2:]))
    assert tools.load(tmp_path / "train")[1] == tools.load(f"{tmp_path}@val")[1]
    assert read_back(tmp_path / "val") == [expected(SCENE[2:])]


@pytest.mark.parametrize(
    ("drawn", "fields", "message"),
    [
        ([{"label": "a", "shape_type": "cuboid", "points": []}], {}, "'cuboid' is unknown"),
        ([{"points": [[0, 0], [1, 1], [0, 1]]}], {}, "'label' is missing"),
        ([{"label": "a", "points": [[0, 0], [1, 1], [0, 1e12]]}], {}, "far outside"),
        (shapes(SCENE), {"imageHeight": 48, "imageWidth": 72}, "it is for 72x48"),
        (shapes(SCENE), {"picture": None}, "its picture x.png is missing"),
    ],
)
def test_bad_files_are_named(drawn, fields, message, tmp_path):
    write(tmp_path, drawn, **fields)
    tools.assert_refused(tmp_path, rf"x\.json: .*{message}")


def test_a_damaged_or_second_json_is_named(tmp_path):
    write(tmp_path, shapes(SCENE))
    write(tmp_path, shapes(SCENE), "x (copy).json")
    tools.assert_refused(tmp_path, r"x\.json: it labels .*, as .*copy\)\.json does")
    (tmp_path / "x (copy).json").unlink()
    put(tmp_path / "x.json", '{"shapes": [')
    tools.assert_refused(tmp_path, r"x\.json: Expecting value")
