"""Mini-streets, the small benchmark that datasets/README.md describes."""

from dataclasses import dataclass
from pathlib import Path

from ...structures import Classes
from ...utils.errors import ErrorHandler, UserError, raise_error
from ..formats.base import Dataset, Metadata, Record
from ..formats.coco.dataset import CocoSet
from ..formats.coco.layout import Layout
from ..formats.image_folder import PictureFolder
from ..io.folders import datasets_root
from .classes import CITYSCAPES


@dataclass(frozen=True)
class MiniStreets(Dataset):
    split: str
    known_to_annotate_stuff = True

    @property
    def labelled(self) -> bool:
        return self.split == "day_train" or self.split.endswith("_val")

    def pictures(self) -> list[str]:
        return PictureFolder(self._folder() / "images").pictures()

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        if not self.labelled:
            return self.unlabelled_records(), {}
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
