"""A folder of unlabelled pictures and videos."""

import logging
from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import ErrorHandler, UserError, handle_errors, log_once, raise_error
from ..io.folders import files_below
from ..io.images import list_pictures, pictures_below
from ..io.output_files import is_predicted_video
from ..io.video import SUFFIXES
from .base import Dataset, Format, Metadata, Record, register_format
from .coco.layout import Layout, picture_folder
from .video_frames import video_frames


@dataclass(frozen=True)
class PictureFolder(Dataset):
    folder: Path
    labelled = False

    def pictures(self) -> list[str]:
        """Beside pictures, a video that cannot be read is left out with a warning."""
        names = [n for n in files_below(self.folder) if n.lower().endswith(tuple(SUFFIXES))]
        videos = [self.folder / n for n in names if not is_predicted_video(self.folder, n)]
        if not videos:
            return [str(file) for file in list_pictures(self.folder)]
        files = sorted(self.folder / name for name in pictures_below(self.folder))
        frames = []
        for video in videos:
            with handle_errors(_warn if files else raise_error):
                frames += video_frames(video)
        return [*map(str, files), *frames]

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        layout = Layout.in_folder(self.folder.parent)
        if (
            layout.images == self.folder
            and layout.labels.is_dir()
            and not layout.json_file.exists()
        ):
            report(UserError(f"{layout.json_file}: missing, so {layout.labels} cannot be read"))
        return self.unlabelled_records(), {}


def _warn(problem: UserError) -> None:
    log_once(f"{problem}; it is left out", logging.WARNING)


@register_format
class PictureFolderFormat(Format):
    order = 100  # last, because it accepts every folder

    def find(self, path: Path) -> dict[str, Dataset]:
        return {"": PictureFolder(picture_folder(path))} if path.is_dir() else {}
