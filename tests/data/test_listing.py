"""Which files in a folder are taken as pictures."""

import logging

import numpy as np
import pytest
import tifffile
from PIL import Image

from tests.helpers import street, write_dataset, write_pictures
from unida_d2.cli.main import main
from unida_d2.data.io import images, label_files, output_files
from unida_d2.data.io.images import list_pictures, pictures_below
from unida_d2.report import examples
from unida_d2.utils.errors import UserError

PHOTO = np.random.default_rng(0).integers(256, size=(64, 96, 3), dtype=np.uint8)
MASK = street().ids.numpy().astype(np.uint8)


def save(folder, pixels, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)
    return sorted(names)


def warnings_in(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("picture", "label"),
    [
        ("x.jpg", "masks/x.png"),
        ("images/train/x.jpg", "Labels/train/x.png"),
        ("x.jpg", "x_mask.png"),
        ("x.jpg", "mask_x.png"),
        ("img_01.jpg", "mask_01.png"),
        ("x_img.tif", "x_masks.tif"),
        ("x.tif", "x_cp_masks.png"),
        ("JPEGImages/x.jpg", "SegmentationClass/x.png"),
        ("JPEGImages/x.jpg", "SegmentationObject/x.png"),
        ("val/images/x.jpg", "val/panoptic_masks/x.png"),
        ("training/images/x.jpg", "training/v2.0/instances/x.png"),
        ("rgb_anon/fog/x_rgb_anon.png", "gt_panoptic/fog/x_gt_panoptic.png"),
        ("leftImg8bit/a/x_leftImg8bit.png", "gtFine/a/x_gtFine_labelIds.png"),
        ("train/x.png", "trainannot/x.png"),
        ("segmentation/images/x.png", "segmentation/ground_truth/x.png"),
        ("x.jpg", "out/panoptic/x.png"),
    ],
)
def test_labels_are_left_out_and_named(picture, label, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    save(tmp_path, PHOTO, picture)
    save(tmp_path, MASK, label)
    assert pictures_below(tmp_path) == [picture]
    assert f"label images and are left out, such as {label}" in caplog.text
    assert not warnings_in(caplog)


def test_labels_without_pictures_of_their_name_are_left_out_with_a_warning(tmp_path, caplog):
    save(tmp_path, PHOTO, "x.jpg")
    save(tmp_path, MASK, "masks/other_name.png")
    assert pictures_below(tmp_path) == ["x.jpg"]
    assert "probably label images" in warnings_in(caplog)[0]


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_dark_photographs_are_not_taken_for_labels(suffix, tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.3, (64, 96))
    dark = (np.linspace(2, 6, 96) + noise).round().astype(np.uint8)
    names = save(tmp_path, PHOTO, "day/a.jpg") + save(tmp_path, dark, f"seg_night/b.{suffix}")
    assert pictures_below(tmp_path) == names


def test_by_products_of_labelling_tools_are_left_out(tmp_path):
    save(tmp_path, PHOTO, "x.tif", "x_cp_output.png", "SegmentationClassVisualization/x.jpg")
    tifffile.imwrite(tmp_path / "x_flows.tif", np.random.default_rng(0).random((5, 64, 96)))
    tifffile.imwrite(tmp_path / "x_masks.tif", MASK.astype(np.int64) * 1000 - 1001)
    assert pictures_below(tmp_path) == ["x.tif"]


def test_masks_that_were_saved_as_jpeg_are_left_out_with_a_warning(tmp_path, caplog):
    y, x = np.mgrid[:128, :128]
    save(tmp_path, PHOTO, "images/x.jpg")
    save(tmp_path, (np.hypot(x - 60, y - 60) < 30).astype(np.uint8) * 255, "masks/x.jpg")
    assert pictures_below(tmp_path) == ["images/x.jpg"]
    assert "probably label images" in warnings_in(caplog)[0]


def test_photographs_in_a_folder_called_masks_are_kept_with_a_warning(tmp_path, caplog):
    photos = save(tmp_path, PHOTO, "gloves/1.jpg", "a/masks/1.jpg", "a/masks/2.png")
    save(tmp_path, MASK, "b/masks/1.png", "c/masks/1.png")
    assert pictures_below(tmp_path) == photos
    assert "2 files are named like labels but look like pictures" in warnings_in(caplog)[0]


def test_photographs_with_label_words_in_their_names_are_kept(tmp_path, caplog):
    photos = save(tmp_path, PHOTO, "face_mask.jpg", "damask/a.jpg", "cam-000001.jpg", "seg_1.png")
    assert pictures_below(tmp_path) == photos
    assert not warnings_in(caplog)


def test_labels_under_an_unknown_name_are_warned_of(tmp_path, caplog):
    names = save(tmp_path, PHOTO, "a/x.jpg") + save(tmp_path, MASK, "b/x.png")
    assert pictures_below(tmp_path) == names
    assert "look like label images but are used as pictures, such as b/x.png" in caplog.text


@pytest.mark.parametrize("name", ["x.png", "x_mask.png", "train/x_mask.png"])
def test_a_folder_that_is_named_directly_is_taken(name, tmp_path):
    save(tmp_path / "masks", MASK, name)
    assert list_pictures(tmp_path / "masks") == [tmp_path / "masks" / name]
    with pytest.raises(UserError, match=f"only labels or outputs such as masks/{name}"):
        list_pictures(tmp_path)


def test_predictions_without_their_json_and_examples_of_a_run_are_left_out(tmp_path):
    photos = save(tmp_path, PHOTO, "x.jpg", "overlays/mine.jpg", "examples/001/1-mine.jpg")
    save(tmp_path, MASK, "out/a/panoptic/x.png", "out/a/semantic/x.png")
    save(tmp_path, PHOTO, "out/a/overlays/x.jpg", "demo/before_after.png")
    examples.save(tmp_path / "demo/run", 1, 0, {"picture": Image.fromarray(PHOTO)})
    (tmp_path / "demo/run/config.yaml").touch()
    assert pictures_below(tmp_path) == photos


@pytest.mark.parametrize("labelled", [False, True])
def test_contact_sheets_are_left_out(labelled, tmp_path):
    folder = tmp_path / "set"
    name = write_dataset(folder, [street()]) if labelled else write_pictures(folder)
    save(folder, np.full((320, 1536, 3), 255, np.uint8), "white-000001.jpg")
    before = pictures_below(folder)
    assert main(["check", name, "--output", str(folder / "sheets")]) == 0
    assert len(list(folder.glob("sheets/*.jpg"))) == 1
    assert pictures_below(folder) == before and "white-000001.jpg" in before


def test_few_files_of_a_large_folder_are_opened(tmp_path, monkeypatch):
    pictures = sorted(f"{n % 5000}/images/cam-{n:06d}.jpg" for n in range(50_000))
    masks = [f"{n % 5000}/masks/cam-{n:06d}.png" for n in range(50_000)]
    save(tmp_path, MASK, "mask.png")
    opened = []

    def counting(open_):
        return lambda path: opened.append(path) or open_(tmp_path / "mask.png")

    monkeypatch.setattr(images, "files_below", lambda _: sorted(pictures + masks))
    monkeypatch.setattr(label_files, "open_pages", counting(label_files.open_pages))
    monkeypatch.setattr(output_files, "open_picture", counting(output_files.open_picture))
    assert pictures_below(tmp_path) == pictures
    assert len(opened) < 300
