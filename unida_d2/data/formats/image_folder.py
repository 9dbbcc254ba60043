"""A folder of unlabelled pictures."""

from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import ErrorHandler, UserError, raise_error
from ..io.images import list_pictures
from .base import Dataset, Format, Metadata, Record, register_format
from .coco.layout import Layout, picture_folder


@dataclass(frozen=True)
class PictureFolder(Dataset):
    folder: Path
    labelled = False

    def pictures(self) -> list[str]:
        return [str(file) for file in list_pictures(self.folder)]

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        layout = Layout.in_folder(self.folder.parent)
        if (
            layout.images == self.folder
            and layout.labels.is_dir()
            and not layout.json_file.exists()
        ):
            report(UserError(f"{layout.json_file}: missing, so {layout.labels} cannot be read"))
        return self.unlabelled_records(), {}


@register_format
class PictureFolderFormat(Format):
    order = 100  # last, because it accepts every folder

    def find(self, path: Path) -> dict[str, Dataset]:
        return {"": PictureFolder(picture_folder(path))} if path.is_dir() else {}
