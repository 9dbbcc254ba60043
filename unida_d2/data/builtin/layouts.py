"""The folder layouts of the supported public datasets, by split name."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ...utils.names import normalize_name
from ..io.images import open_picture
from . import classes, readers
from .classes import CITYSCAPES, by_id, without_instances
from .split import Download, Split

_DENSITIES = ("0.005", "0.01", "0.02")
_CITIES = ("Rio", "Rome", "Taipei", "Tokyo")


def _by_city(
    name: str, download: Download, ending: str, pictures: str = "leftImg8bit"
) -> Iterator[tuple[str, Split]]:
    """Yield the splits of Cityscapes' layout, which IDD shares. Test splits are unlabelled."""
    for use in ("train", "val", "test"):
        labels = () if use == "test" else ((f"gtFine/{use}", ending),)
        yield f"{name}_{use}", Split(download, f"{pictures}/{use}", labels)


def _has_road_in_palette(label: str) -> bool:
    road = CITYSCAPES[0]
    with open_picture(label) as picture:
        return tuple((picture.getpalette() or [])[3 * road.id :][:3]) == road.color


def _splits() -> Iterator[tuple[str, Split]]:
    frame, instances = r"(.*_\d+_\d+)_leftImg8bit", "_gtFine_instanceIds.png"
    clear = Download("Cityscapes", ("cityscapes",), by_id(CITYSCAPES), readers.cityscapes, frame)
    yield from _by_city("cityscapes", clear, instances)
    kinds = {"": ("0.02",), **{f"_{d}": (d,) for d in _DENSITIES}, "_all": _DENSITIES}
    for suffix, densities in kinds.items():
        foggy = replace(
            clear,
            title=f"Foggy Cityscapes at density {', '.join(densities)}",
            names=f"{frame}_foggy_beta_(?:{'|'.join(map(re.escape, densities))})",
        )
        yield from _by_city(f"foggy_cityscapes{suffix}", foggy, instances, "leftImg8bit_foggy")

    folders: tuple[str, ...] = ("RAND_CITYSCAPES", "synthia/RAND_CITYSCAPES", "synthia")
    synthia = Download("SYNTHIA", folders, classes.SYNTHIA, readers.synthia, r"(\d+)")
    yield "synthia", Split(synthia, "RGB", (("GT/LABELS", ".png"),))

    viper = Download("VIPER", ("viper",), classes.VIPER, readers.viper, r"(\d+/\d+_\d+)", True)
    for use in ("train", "val"):
        labels = ((f"{use}/cls", ".png"), (f"{use}/inst", ".png"))
        yield f"viper_{use}", Split(viper, f"{use}/img", labels)

    gta5 = Download(
        "GTA5",
        ("gta5", "gtav"),
        by_id(without_instances(CITYSCAPES)),
        readers.gta5,
        r"(\d{5})",
        blank=("15188", "17705"),
        recognise=_has_road_in_palette,
    )
    yield "gta5", Split(gta5, "images", (("labels", ".png"),))

    frame = r"((?:.*/)?(?:frame)?\d+)"
    folders = ("IDD_Segmentation", "idd/IDD_Segmentation", "idd")
    idd = Download("IDD", folders, classes.IDD, readers.idd, f"{frame}_leftImg8bit")
    yield from _by_city("idd", idd, "_gtFine_polygons.json")
    lite = Download(
        "IDD Lite", ("idd20k_lite",), classes.IDD_LITE, readers.class_ids, f"{frame}_image"
    )
    yield from _by_city("idd_lite", lite, "_label.png")

    coding = by_id(without_instances(classes.CROSS_CITY))
    cross = Download("Cross-City", ("NTHU_Datasets",), coding, readers.class_ids, "(pano_.*)")
    for city in _CITIES:
        name, truth = f"cross_city_{city.lower()}", ((f"{city}/Labels/Test", "_eval.png"),)
        yield f"{name}_train", Split(cross, f"{city}/Images/Train")
        yield f"{name}_test", Split(cross, f"{city}/Images/Test", truth)

    folders = ("kitti_semantics", "data_semantics")
    kitti = Download("KITTI semantics", folders, by_id(CITYSCAPES), readers.kitti, r"(\d+_10)")
    yield "kitti_train", Split(kitti, "training/image_2", (("training/instance", ".png"),))
    yield "kitti_test", Split(kitti, "testing/image_2")


SPLITS = dict(_splits())


def _candidates(root: Path) -> dict[str, Split]:
    """Return the splits whose top folder is in `root`. This lists `root` only once."""
    names = {normalize_name(name) for name in os.listdir(root)} if root.is_dir() else set()
    return {
        n: split
        for n, split in SPLITS.items()
        if normalize_name(split.pictures.split("/")[0]) in names
    }


def splits_in(root: Path) -> list[str]:
    """Return the splits whose pictures are in `root`, without aliases of the same split."""
    found: dict[tuple[str, str], str] = {}
    for name, split in _candidates(root).items():
        if split.is_in(root):
            found.setdefault((split.download.title, split.pictures), name)
    return list(found.values())


def is_download(root: Path) -> bool:
    """Whether `root` has both pictures and labels in the layout of a known dataset."""
    return any(split.has_labels_in(root) for split in _candidates(root).values())
