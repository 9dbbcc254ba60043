"""COCO panoptic files as public datasets and labelling tools lay them out."""

import pytest

from tests.data import tool_files as tools
from tests.data.tool_files import SCENE, put
from tests.helpers import CATEGORIES, ROAD, edit_json, save_ids, street, write_dataset
from unida_d2.data.catalog import labelled_records, picture_files
from unida_d2.data.check.verify import verify_datasets
from unida_d2.data.locate import datasets_below
from unida_d2.data.pairs import read_pair
from unida_d2.structures import PanopticLabel

IDS = tools.painted(SCENE).astype(int)


def write(root, file, picture, id_map, names=None, others=()):
    """`names` are those of the picture and the id map in the JSON. `others` are other masks."""
    names = names or [path.rpartition("/")[2] for path in (picture, id_map)]
    tools.photo(root / picture)
    save_ids(IDS, root / id_map)
    for other in others:
        put(root / other, tools.painted(SCENE[:1]))
    segments = [{"id": n, "category_id": id_} for n, id_ in enumerate((7, 7, 41), 1)]
    content = {
        "categories": CATEGORIES,
        "images": [{"id": 1, "file_name": names[0]}],
        "annotations": [{"image_id": 1, "file_name": names[1], "segments_info": segments}],
    }
    return put(root / file, content)


def assert_read(name, picture):
    assert tools.read_back(name) == [tools.expected(SCENE)]
    assert picture_files(str(name)) == [str(picture)]


def test_lars(tmp_path):
    files = "val/panoptic_annotations.json", "val/images/x.jpg", "val/panoptic_masks/x.png"
    file = write(tmp_path, *files, others=["val/semantic_masks/x.png"])
    put(tmp_path / "val/image_annotations.json", {"annotations": [{"file_name": "x.jpg"}]})
    for name in (file, tmp_path / "val", tmp_path, f"{tmp_path}@val"):
        assert_read(name, tmp_path / files[1])


@pytest.mark.parametrize("folder", ["training", "training/v2.0"])
def test_mapillary_vistas(folder, tmp_path):
    others = [f"{folder}/{kind}/x.png" for kind in ("labels", "instances")]
    files = f"{folder}/panoptic/panoptic_2020.json", "training/images/x.jpg"
    file = write(tmp_path, *files, f"{folder}/panoptic/x.png", others=others)
    for name in (file, tmp_path / "training", tmp_path):
        assert_read(name, tmp_path / files[1])


def test_acdc(tmp_path):
    names = "fog/val/G1/x_rgb_anon.png", "fog/val/G1/x_gt_panoptic.png"
    paths = f"rgb_anon/{names[0]}", f"gt_panoptic/{names[1]}"
    for file in ("val_gt_panoptic.json", "fog/fog_val_gt_panoptic.json"):
        assert_read(write(tmp_path, f"gt_panoptic/{file}", *paths, names), tmp_path / paths[0])
    found = [name.rpartition("@")[2] for name in datasets_below(str(tmp_path))]
    assert found == ["fog_val_gt_panoptic", "val_gt_panoptic"]
    assert picture_files(str(tmp_path)) == [str(tmp_path / paths[0])]


def test_what_cityscapes_script_writes(tmp_path):
    own = "gtFine/cityscapes_panoptic_val"
    paths = "leftImg8bit/val/ulm/x_leftImg8bit.png", f"{own}/x_gtFine_panoptic.png"
    names = "x_gtFine_leftImg8bit.png", "x_gtFine_panoptic.png"
    file = write(tmp_path, f"{own}.json", *paths, names)
    tools.photo(tmp_path / "leftImg8bit/train/bonn/x_leftImg8bit.png")
    assert_read(file, tmp_path / paths[0])
    tools.photo(tmp_path / "copy/val/ulm/x_leftImg8bit.png")
    tools.photo(tmp_path / "rgb/val/ulm/x_leftImg8bit.png")
    tools.assert_refused(file, "is in both .*leftImg8bit/val/ulm and .*rgb/val/ulm")


def test_a_covered_segment_is_dropped_and_counted(tmp_path, caplog):
    name = write_dataset(tmp_path, [street()] * 2)
    covered = {"id": 5, "category_id": 41}
    edit_json(tmp_path, lambda c: [a["segments_info"].insert(0, covered) for a in c["annotations"]])
    verify_datasets([name], [])
    assert "2 segments are listed, but have no pixel" in caplog.text
    label = read_pair(labelled_records(name)[0])[1]
    assert label.ids.equal(street().ids) and label.classes.equal(street().classes)
    save_ids(street().ids * 0, tmp_path / "panoptic/0.png")
    tools.assert_refused(name, r"0\.png: segment ids differ")


@pytest.mark.parametrize(("category", "allowed"), [(20, True), (3, False)])
def test_an_id_may_repeat_within_one_stuff_class(category, allowed, tmp_path):
    write_dataset(tmp_path, [PanopticLabel.of(street().ids > 0, [ROAD])])
    again = {"id": 4099, "category_id": category}
    edit_json(tmp_path, lambda c: c["annotations"][0]["segments_info"].append(again))
    if allowed:
        assert tools.areas(tmp_path) == [("road", 64 * 96)]
    else:
        tools.assert_refused(tmp_path, "segment id 4099 occurs 2 times")
