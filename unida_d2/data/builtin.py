"""Registers the built-in datasets under `DETECTRON2_DATASETS`. No file is read until it is used."""

from functools import partial
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets.builtin_meta import CITYSCAPES_CATEGORIES

from ..errors import UserError
from . import coco_panoptic
from .catalog import datasets_root, panoptic_metadata
from .classes import Classes
from .coco_panoptic import Layout, Record
from .images import list_pictures

CITYSCAPES = Classes.from_coco(CITYSCAPES_CATEGORIES)


def _load_mini_streets(folder: Path, labelled: bool) -> list[Record]:
    layout = Layout.in_folder(folder)
    if not layout.images.is_dir():
        raise UserError(
            f"{layout.images}: no such folder; set DETECTRON2_DATASETS, "
            "or build mini-streets as datasets/README.md says"
        )
    if not labelled:
        return [{"file_name": str(p), "image_id": p.stem} for p in list_pictures(layout.images)]
    records, classes = coco_panoptic.load(layout)
    if not classes.same_as(CITYSCAPES):
        raise UserError(f"{layout.json_file}: its categories are not the 19 of Cityscapes")
    return records


def _register_mini_streets(root: Path) -> None:
    for domain in ("day", "fog", "night", "kitti"):
        for use in ("train", "val"):
            name, folder = f"mini_streets_{domain}_{use}", root / f"{domain}_{use}"
            labelled = domain == "day" or use == "val"
            DatasetCatalog.register(name, partial(_load_mini_streets, folder, labelled))
            if labelled:
                metadata = panoptic_metadata(Layout.in_folder(folder), CITYSCAPES)
                MetadataCatalog.get(name).set(**metadata)


_register_mini_streets(datasets_root() / "mini_streets")
