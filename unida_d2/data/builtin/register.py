"""Registers the built-in datasets under `DETECTRON2_DATASETS`. No file is read until it is used."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...structures import Classes
from ...utils.errors import ErrorHandler, UserError, raise_error
from ..catalog import register_lazily
from ..formats.base import CocoSet, Dataset, DownloadedSplit, PictureFolder, panoptic_metadata
from ..formats.coco.annotations import Record
from ..formats.coco.layout import Layout
from ..io.folders import datasets_root
from .classes import CITYSCAPES
from .layouts import SPLITS

PREFIX = "uda_"  # other projects register names such as cityscapes_train


@dataclass(frozen=True)
class MiniStreets(Dataset):
    split: str

    @property
    def labelled(self) -> bool:
        return self.split == "day_train" or self.split.endswith("_val")

    def pictures(self) -> list[str]:
        return PictureFolder(self._folder() / "images").pictures()

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], dict[str, Any]]:
        if not self.labelled:
            return self._unlabelled()
        layout = Layout.in_folder(self._folder())
        records, metadata = CocoSet(layout).load(report)
        if not Classes.from_metadata(metadata).same_as(CITYSCAPES):
            raise UserError(f"{layout.json_file}: its categories are not the 19 of Cityscapes")
        return records, metadata

    def _folder(self) -> Path:
        folder = datasets_root() / "mini_streets" / self.split
        if not (folder / "images").is_dir():
            raise UserError(
                f"{folder / 'images'}: no such folder; set DETECTRON2_DATASETS, "
                "or build mini-streets as datasets/README.md says"
            )
        return folder


def _register() -> None:
    for domain in ("day", "fog", "night", "kitti"):
        for use in ("train", "val"):
            mini = MiniStreets(f"{domain}_{use}")
            metadata = panoptic_metadata(CITYSCAPES) if mini.labelled else {}
            register_lazily(f"mini_streets_{mini.split}", mini, metadata)
    for split in map(DownloadedSplit, SPLITS):
        register_lazily(
            PREFIX + split.name, split, split.class_metadata() if split.labelled else {}
        )


_register()
