import json

import numpy as np
import pytest
import torch
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image

from tests.helpers import (
    CATEGORIES,
    CLASSES,
    edit_json,
    street,
    tiny_config,
    write_dataset,
    write_pictures,
)
from unida_d2.data.builtin.classes import CITYSCAPES
from unida_d2.data.catalog import dataset_classes, dataset_path, labelled_records, picture_files
from unida_d2.data.check.verify import verify_datasets
from unida_d2.data.formats.coco.panoptic import read_label, writing
from unida_d2.data.source import source_classes
from unida_d2.structures import PanopticLabel
from unida_d2.utils.errors import UserError


def test_a_folder_becomes_a_standard_catalog_entry(tmp_path):
    name = write_dataset(tmp_path, [street()])
    (record,) = labelled_records(name)
    assert DatasetCatalog.get(name) == [record]
    assert MetadataCatalog.get(name).thing_dataset_id_to_contiguous_id == {7: 1, 41: 3}
    assert torch.equal(read_label(record).ids, street().ids)
    assert dataset_classes(name) == CLASSES


def test_changing_records_does_not_change_the_catalog(tmp_path):
    name = write_dataset(tmp_path, [street()])
    labelled_records(name)[0].pop("segments_info")
    assert "segments_info" in labelled_records(name)[0]


def test_cocos_own_layout(tmp_path):
    write_dataset(tmp_path, [street()])
    (tmp_path / "annotations").mkdir()
    (tmp_path / "images").rename(tmp_path / "val2017")
    (tmp_path / "panoptic").rename(tmp_path / "annotations/panoptic_val2017")
    name = str((tmp_path / "panoptic.json").rename(tmp_path / "annotations/panoptic_val2017.json"))
    verify_datasets([name], [name])
    assert picture_files(name) == [str(tmp_path / "val2017/0.png")]


def test_detectron2s_own_panoptic_metadata_is_understood():
    assert dataset_classes("cityscapes_fine_panoptic_val") == CITYSCAPES
    assert sum(dataset_classes("coco_2017_val_panoptic").isthing) == 80


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_from_other_tools(encoding, tmp_path):
    name = write_dataset(tmp_path, [street()], CATEGORIES)
    content = json.loads((tmp_path / "panoptic.json").read_text())
    content["categories"].reverse()
    content["images"][0]["id"] = 0
    for segment in content["annotations"][0]["segments_info"]:
        del segment["iscrowd"], segment["area"]
    (tmp_path / "panoptic.json").write_text(json.dumps(content, indent=2), encoding=encoding)
    assert dataset_classes(name).same_as(CLASSES)
    assert torch.equal(read_label(labelled_records(name)[0]).classes, street().classes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c["annotations"][0]["segments_info"][0].update(id=7), r"0.png.*\[7\].*\[4099\]"),
        (lambda c: c["annotations"][0]["segments_info"][0].update(category_id=9), "category 9"),
        (lambda c: c["categories"][0].pop("isthing"), "panoptic.json.*'isthing' is missing"),
        (lambda c: c["categories"][0].update(isthing="n/a"), "isthing is 'n/a'"),
        (lambda c: c["images"].append(c["images"][0]), "image id 0 occurs 2 times"),
        (lambda c: c["images"][0].update(file_name="gone.png"), "gone.png: No such file"),
        (lambda c: c["annotations"].clear(), "0.png: it has no annotation"),
    ],
)
def test_bad_labels_name_file_and_cause(change, message, tmp_path):
    name = write_dataset(tmp_path, [street()])
    edit_json(tmp_path, change)
    with pytest.raises(UserError, match=message):
        verify_datasets([name], [])


def test_a_size_mismatch_names_the_file(tmp_path):
    name = write_dataset(tmp_path, [street()])
    Image.new("RGB", (64, 96)).save(tmp_path / "images/0.png")
    with pytest.raises(UserError, match=r"images/0.png: it is 64x96.*96x64"):
        verify_datasets([name], [])


def test_sources_must_share_their_classes(tmp_path):
    names = [write_dataset(tmp_path / str(n), [street()], CATEGORIES[:n]) for n in (3, 4)]
    with pytest.raises(UserError, match="other classes"):
        source_classes(tiny_config({"DATASETS.TRAIN": names}))


def test_three_hundred_segments_are_written_and_read_back(tmp_path):
    label = PanopticLabel.of(torch.arange(301).repeat(2, 1), [1] * 300)
    with writing(tmp_path, CLASSES) as writer:
        writer.add("a/x", "0.png", label)
    write_pictures(tmp_path / "images", 1)
    assert torch.equal(read_label(labelled_records(str(tmp_path))[0]).ids, label.ids)
    assert np.asarray(Image.open(tmp_path / "panoptic/a/x.png"))[0, 300].tolist() == [44, 1, 0]


def test_a_path_has_one_absolute_form(tmp_path, monkeypatch):
    folder = write_dataset(tmp_path / "root/day", [street()])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("DETECTRON2_DATASETS", "root")
    labelled_records("root/day")
    spellings = ["root/day", "./root/day/", "~/root/day", "day", "root/../root/day", folder]
    assert {dataset_path(name) for name in spellings} == {folder}
    assert dataset_path("day@val") == f"{folder}@val"
    (tmp_path / "uda_synthia").mkdir()
    assert [dataset_path(name) for name in ("uda_synthia", "nowhere")] == ["uda_synthia", "nowhere"]


def test_a_relative_path_follows_the_working_folder(tmp_path, monkeypatch):
    write_dataset(tmp_path / "a/day", [street()])
    write_dataset(tmp_path / "b/day", [street()] * 2, CATEGORIES[:3])
    for folder, records, classes in (("a", 1, 4), ("b", 2, 3), ("a", 1, 4)):
        monkeypatch.chdir(tmp_path / folder)
        assert (len(labelled_records("day")), len(dataset_classes("day"))) == (records, classes)
        assert MetadataCatalog.get("day").image_root == str(tmp_path / folder / "day/images")
    monkeypatch.chdir(tmp_path / "b")
    assert len(DatasetCatalog.get("day")) == 2
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match="day: no such folder"):
        labelled_records("day")


def test_a_rewritten_json_is_read_again(tmp_path):
    assert len(labelled_records(write_dataset(tmp_path, [street()]))) == 1
    assert len(labelled_records(write_dataset(tmp_path, [street()] * 2))) == 2
