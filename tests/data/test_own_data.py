"""Own data as people leave it gives what clean data gives."""

import json
import os
import shutil
import unicodedata

import numpy as np
import pytest
from PIL import Image

from tests.helpers import CLASSES, edit_json, street, write_dataset
from unida_d2.data.catalog import dataset_classes, labelled_records, picture_files
from unida_d2.data.check import verify
from unida_d2.data.io.id_maps import colour_ids
from unida_d2.data.pairs import read_pair
from unida_d2.utils.errors import UserError

NAMES = ["Straße é 1", "街/x.y"]


def each(key, change):
    return lambda folder: edit_json(folder, lambda c: [change(entry) for entry in c[key]])


def segments(change):
    return each("annotations", lambda a: [change(s) for s in a["segments_info"]])


def renamed(change):
    return each("images", lambda i: i.update(file_name=change(i["file_name"])))


def strays(folder):
    for name in ("images/Thumbs.db", "images/._a.png", "panoptic/.DS_Store", "__MACOSX/x.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("x")
    (folder / "notes.json").write_text("{}")


def capitals(folder):
    for file in (folder / "images").rglob("*.png"):
        file.rename(file.with_suffix(".PNG"))
    for name in ("images", "panoptic", "panoptic.json"):
        (folder / name).rename(folder / name.title())


def decomposed(folder):
    for file in list(folder.rglob("*.png")):
        file.rename(file.with_name(unicodedata.normalize("NFD", file.name)))


def without_ids(folder):
    each("images", lambda i: i.pop("id"))(folder)
    each("annotations", lambda a: a.pop("image_id"))(folder)


def optimised(folder):
    for file in (folder / "panoptic").rglob("*.png"):
        Image.open(file).quantize(8).save(file)


def ids_in_one_channel(folder):
    for file in (folder / "panoptic").rglob("*.png"):
        Image.fromarray(colour_ids(Image.open(file)).astype(np.uint16)).save(file)


def turned(folder):
    exif = Image.Exif()
    exif[0x0112] = 6
    for file in (folder / "images").rglob("*.png"):
        Image.open(file).transpose(Image.Transpose.ROTATE_90).save(file, exif=exif)


CHANGES = {
    "strays": strays,
    "capitals": capitals,
    "decomposed": decomposed,
    "no ids": without_ids,
    "palette": optimised,
    "one channel": ids_in_one_channel,
    "exif": turned,
    "other json name": lambda f: (f / "panoptic.json").rename(f / "annotations.json"),
    "no images": lambda f: edit_json(f, lambda c: c.pop("images")),
    "no label names": each("annotations", lambda a: a.pop("file_name")),
    "windows paths": renamed(lambda n: "C:\\data\\images\\" + n.replace("/", "\\")),
    "paths from the root": renamed(lambda n: f"./images/{n}"),
    "base names": renamed(os.path.basename),
    "old suffix": renamed(lambda n: n.replace(".png", ".jpg")),
    "floats": segments(lambda s: s.update(id=float(s["id"]), category_id=str(s["category_id"]))),
    "words": segments(lambda s: s.update(iscrowd="false", area=None)),
    "truth values": each("categories", lambda c: c.update(isthing=str(bool(c["isthing"])))),
    "colours": each("categories", lambda c: c.update(color="#10ff00" if c["isthing"] else [999])),
}


def contents(name):
    pairs = map(read_pair, labelled_records(name))
    return [(p.tolist(), x.ids.tolist(), x.classes.tolist(), x.crowd.tolist()) for p, x in pairs]


@pytest.mark.parametrize("change", CHANGES)
def test_the_same_as_clean(change, tmp_path):
    clean = write_dataset(tmp_path / "clean", [street(8, 24), street(9, 30)], names=NAMES)
    folder = shutil.copytree(clean, tmp_path / "my data.v2")
    CHANGES[change](folder)
    assert contents(str(folder)) == contents(clean)
    assert dataset_classes(str(folder)).same_as(CLASSES)
    assert len(picture_files(str(folder))) == 2


@pytest.mark.parametrize(
    ("written", "message"),
    [("x.png", "x.png could be a/x.png or b/x.png"), ("c/x.png", "c/x.png: No such file")],
)
def test_a_name_is_never_guessed(written, message, tmp_path):
    write_dataset(tmp_path, [street()] * 2, names=["a/x", "b/x"])
    edit_json(tmp_path, lambda c: c["images"][0].update(file_name=written))
    with pytest.raises(UserError, match=message):
        contents(str(tmp_path))


def test_a_missing_picture_does_not_borrow_anothers(tmp_path):
    write_dataset(tmp_path, [street()] * 2, names=["x", "a/x"])
    (tmp_path / "images/a/x.png").unlink()
    with pytest.raises(UserError, match=r"only x\.png exists"):
        labelled_records(str(tmp_path))


def test_pictures_without_labels_are_mentioned(tmp_path, caplog):
    write_dataset(tmp_path, [street()])
    shutil.copy(tmp_path / "images/0.png", tmp_path / "images/new.png")
    labelled_records(str(tmp_path))
    assert "1 pictures have no label" in caplog.text and "new.png" in caplog.text


def test_id_maps_below_a_target_folder_are_not_pictures(tmp_path):
    write_dataset(tmp_path / "val", [street()])
    assert picture_files(str(tmp_path)) == [str(tmp_path / "val/images/0.png")]


def test_a_json_target_needs_no_label_images(tmp_path):
    write_dataset(tmp_path, [street()])
    (tmp_path / "panoptic/0.png").unlink()
    (tmp_path / "panoptic.json").write_text(
        json.dumps({"images": [{"id": 1, "file_name": "0.png"}]})
    )
    assert len(picture_files(str(tmp_path / "panoptic.json"))) == 1


def test_files_are_read_again_only_after_a_change(tmp_path, monkeypatch):
    name, read = write_dataset(tmp_path, [street()]), []
    monkeypatch.setattr(verify, "read_pair", lambda r: read.append(r) or read_pair(r))
    for _ in range(2):
        verify.verify_datasets([name], [])
    assert len(read) == 1
    (tmp_path / "images/0.png").write_bytes(b"")
    with pytest.raises(UserError, match=r"0\.png: not a picture"):
        verify.verify_datasets([name], [])
