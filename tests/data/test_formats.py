"""A label format that a user adds, and the choice of a split."""

import sys

import numpy as np
import pytest
from PIL import Image

from tests.helpers import CLASSES, edit_json, street, train_command, write_dataset
from unida_d2.cli.main import main
from unida_d2.data.catalog import labelled_records, picture_files
from unida_d2.data.formats import FORMATS, ConvertedDataset, Format, Frame, register_format
from unida_d2.data.pairs import read_pair
from unida_d2.utils.errors import UserError


class ArraySet(ConvertedDataset):
    """x.png has the label x.npy, which holds category id * 100 + instance."""

    def frames(self, report):
        labels = sorted(self.image_root.glob("*.npy"))
        return [Frame(file.stem, f"{file.stem}.png", (str(file),)) for file in labels]

    def decode(self, frame):
        return np.load(frame.labels[0]), lambda value: (value // 100, True)


class ArrayFormat(Format):
    def find(self, path):
        folders = sorted({file.parent for file in path.glob("*/*.npy")})
        return {folder.name: ArraySet(folder, CLASSES) for folder in folders}


@pytest.fixture
def arrays(tmp_path):
    for split, count in (("train", 3), ("val", 2)):
        folder = tmp_path / "arrays" / split
        folder.mkdir(parents=True)
        for n in range(count):
            Image.new("RGB", (96, 64)).save(folder / f"{n}.png")
            np.save(folder / f"{n}.npy", np.array([0, 300, 2000, 701])[street().ids])
    before = list(FORMATS)
    register_format(ArrayFormat)
    yield tmp_path / "arrays"
    FORMATS[:] = before


def test_a_users_format_is_checked_trained_on_and_scored(arrays, tmp_path, capsys):
    assert main(["check", str(arrays), "--output", str(tmp_path / "sheets")]) == 0
    out = capsys.readouterr().out
    assert "arrays@train: 3 labelled" in out and "arrays@val: 2 labelled" in out
    label = read_pair(labelled_records(f"{arrays}@val")[0])[1]
    assert label.class_map().equal(street().class_map())
    values = {"DATASETS.TRAIN": f"{arrays}@train", "DATASETS.TEST": f"{arrays}@val"}
    values |= {"UDA.TARGETS": f"{arrays}@val", "OUTPUT_DIR": tmp_path / "run"}
    assert train_command(values) == 0
    assert "PQ-car" in (tmp_path / "run/results.json").read_text()


def test_labels_are_converted_again_only_when_they_or_the_classes_change(arrays, monkeypatch):
    decoded, decode = [], ArraySet.decode
    monkeypatch.setattr(ArraySet, "decode", lambda s, f: decoded.append(f.name) or decode(s, f))
    for _ in range(2):
        ArraySet(arrays / "val", CLASSES).load()
    np.save(arrays / "val/1.npy", np.full((64, 96), 300, np.int32))
    records, _ = ArraySet(arrays / "val", CLASSES).load()
    assert sorted(decoded) == ["0", "1", "1"] and len(records[1]["segments_info"]) == 1
    records, _ = ArraySet(arrays / "val", CLASSES.things).load()
    assert [len(record["segments_info"]) for record in records] == [1, 0]


def test_a_split_name_that_fits_several_is_refused(downloads):
    with pytest.raises(UserError, match=r"could be cross_city_rio_test or cross_city_rome_test"):
        picture_files("NTHU_Datasets@test")
    assert all("/Rome/" in file for file in picture_files("NTHU_Datasets@rome_test"))


def coco_tree(root, split, pictures):
    """Write annotations/panoptic_<split>.json, with its pictures in the folder `pictures`."""
    write_dataset(root / "new", [street()] * 2)
    for folder in (root / "annotations", (root / pictures).parent):
        folder.mkdir(parents=True, exist_ok=True)
    (root / "new/images").rename(root / pictures)
    (root / "new/panoptic").rename(root / f"annotations/panoptic_{split}")
    return str((root / "new/panoptic.json").rename(root / f"annotations/panoptic_{split}.json"))


@pytest.mark.parametrize(
    ("split", "other"), [("val", "train"), ("val2017", "Training/city"), ("night", "day")]
)
def test_pictures_are_never_taken_from_another_splits_folder(split, other, tmp_path):
    name = coco_tree(tmp_path, split, "elsewhere")
    coco_tree(tmp_path, "day", f"images/{other}")
    for read in (labelled_records, picture_files):
        with pytest.raises(UserError, match=r"0\.png is missing, and .* another split"):
            read(name)


def test_a_name_does_not_lose_its_splits_folder(tmp_path):
    name = coco_tree(tmp_path, "train", "images/train")
    (tmp_path / "annotations/panoptic.json").symlink_to(name)
    edit_json(tmp_path / "annotations", lambda c: c["images"][0].update(file_name="val/0.png"))
    with pytest.raises(UserError, match="another split"):
        labelled_records(name)


@pytest.mark.parametrize("folder", ["images/val", "images/validation"])
def test_a_subfolder_of_the_own_split_may_have_any_name(folder, tmp_path):
    name = coco_tree(tmp_path, "val", f"{folder}/train_station")
    assert picture_files(name)[0] == str(tmp_path / folder / "train_station/0.png")


def test_each_split_finds_its_own_folder_and_guesses_are_counted(tmp_path, caplog):
    coco_tree(tmp_path, "train", "images/training")
    coco_tree(tmp_path, "val", "images/validation")
    files = [record["file_name"] for record in labelled_records(f"{tmp_path}@val")]
    assert files == [str(tmp_path / f"images/validation/{n}.png") for n in range(2)]
    assert "2 file names were guessed" in caplog.text


def test_labels_are_converted_again_after_an_edit_of_the_format(tmp_path, monkeypatch):
    (tmp_path / "format.py").write_text("one")
    monkeypatch.setattr(sys.modules[ArraySet.__module__], "__file__", str(tmp_path / "format.py"))
    frame = Frame("x", "x.png", ())
    before = list(ArraySet(tmp_path, CLASSES).stamps(frame))
    (tmp_path / "format.py").write_text("another")
    assert list(ArraySet(tmp_path, CLASSES).stamps(frame)) != before
