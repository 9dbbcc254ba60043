"""Public datasets, read in the layout in which they are downloaded."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...utils.errors import ErrorHandler, raise_error
from ...utils.files import digest, stamp
from ..formats.base import Dataset, Format, Metadata, Record, panoptic_metadata, register_format
from ..formats.cache import ConvertedDataset, Decoded, Frame
from ..io.folders import inside
from . import readers
from .layouts import SPLITS, is_download, splits_in


@dataclass(frozen=True)
class DownloadedSplit(Dataset):
    name: str  # a key of SPLITS
    folder: Path | None = None  # None for its usual place under DETECTRON2_DATASETS
    known_to_annotate_stuff = True

    @property
    def labelled(self) -> bool:
        return bool(SPLITS[self.name].labels)

    @property
    def root(self) -> Path:
        return (self.folder or SPLITS[self.name].download.root()).resolve()

    def class_metadata(self) -> Metadata:
        coding = SPLITS[self.name].download.coding
        return panoptic_metadata(coding.classes) | {"class_members": coding.members}

    def pictures(self) -> list[str]:
        return SPLITS[self.name].picture_files(self.root)

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        if not self.labelled:
            return self.unlabelled_records(), {}
        records, metadata = _ConvertedSplit(self.name, self.root).load(report)
        return records, metadata | self.class_metadata()


class _ConvertedSplit(ConvertedDataset):
    version = "1"  # change it when a reader or a class table changes its result

    def __init__(self, name: str, root: Path) -> None:
        self.name, self.root, self.split = name, root, SPLITS[name]
        self.download = self.split.download
        super().__init__(inside(root, self.split.pictures), self.download.coding.classes)
        self.title, self.categories = self.download.title, self.download.coding.by_code

    def frames(self, report: ErrorHandler) -> list[Frame]:
        return self.split.frames(self.root, report)

    def decode(self, frame: Frame) -> Decoded:
        return self.download.read(os.path.join(self.image_root, frame.picture), *frame.labels)

    def cache_name(self, frames: list[Frame]) -> str:
        return f"{self.name}-{digest([str(self.root)])}"

    def stamps(self, frame: Frame) -> Iterator[str]:
        yield self.version + frame.picture
        yield from map(stamp, frame.labels)
        if self.download.read is readers.gta5:  # the only reader that opens the picture
            yield stamp(os.path.join(self.image_root, frame.picture))


@register_format
class DownloadFormat(Format):
    order = 20

    def find(self, path: Path) -> dict[str, Dataset]:
        return self.splits(path) if is_download(path) else {}

    def splits(self, path: Path) -> dict[str, Dataset]:
        """Unlike `find`, also accept a download whose labels were not unpacked."""
        return {split: DownloadedSplit(split, path) for split in splits_in(path)}
