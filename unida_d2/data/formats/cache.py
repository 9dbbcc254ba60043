"""Converts labels of any format to COCO panoptic files in the cache, once.

<cache>/prepared/<name>-<digest of the dataset's location>/
    panoptic/, panoptic.json   the result
    frames.jsonl               a line for each converted label, to resume from
    stamp                      a digest of the source files; written last
"""

import json
import logging
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock

from ...structures import Category, Classes
from ...utils.errors import ErrorHandler, UserError, as_user_error, raise_error
from ...utils.files import cache_root, digest, stamp, write_text
from ..io.folders import files_below
from ..io.id_maps import Runs
from ..io.parallel import in_parallel
from .base import Dataset, Metadata, Record, panoptic_metadata
from .coco.annotations import read_json, without_collector
from .coco.layout import Layout
from .coco.panoptic import Writer, writing

logger = logging.getLogger(__name__)

# A label as a 2-D integer array, and a function from each of its values to a category id and
# whether the value is a single instance. A thing that is not a single instance is a crowd, and a
# value of an unknown category is unlabelled.
Decoded = tuple[np.ndarray, Callable[[int], tuple[int, bool]]]


class Frame(NamedTuple):
    """One picture and its label files."""

    name: str  # unique in the dataset; it becomes the image id and the name of the id map
    picture: str  # relative to the dataset's `image_root`
    labels: tuple[str, ...]  # full paths; the label is converted again when one of them changes


class ConvertedDataset(Dataset):
    """Base class for a labelled dataset in another format. Implement `frames` and `decode`."""

    labelled = True
    version = "1"  # change it when `decode` changes its result
    void: Collection[int] = ()  # ids from `decode` whose pixels are ignored, and never background
    # A stored run knows its labels by their bytes, so a released format must keep its encoder.
    quick_png = False

    def __init__(self, image_root: Path, classes: Classes) -> None:
        self.image_root, self.classes = image_root.absolute(), classes
        self.title = str(image_root)  # for progress messages
        self.categories: Mapping[int, Category] = {c.id: c for c in classes}  # by `decode`'s ids

    @abstractmethod
    def frames(self, report: ErrorHandler) -> list[Frame]:
        """List the pictures with their label files."""

    @abstractmethod
    def decode(self, frame: Frame) -> Decoded:
        """Read one label. This is called from several threads."""

    def pictures(self) -> list[str]:
        return [os.path.join(self.image_root, frame.picture) for frame in self.frames(raise_error)]

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        frames = self.frames(report)
        if len({frame.name for frame in frames}) < len(frames):
            raise UserError(f"{self.title}: two pictures have the same frame name")
        folder = cache_root() / "prepared" / self.cache_name(frames)
        layout = Layout(folder / "panoptic.json", self.image_root, folder / "panoptic")
        wanted = digest(text for frame in frames for text in self.stamps(frame))
        if not _is_ready(layout, wanted, len(frames)):
            advice = f"cannot write to {folder}; set UNIDA_D2_CACHE to another folder"
            with as_user_error(advice, OSError):
                folder.mkdir(parents=True, exist_ok=True)
                with FileLock(folder / "lock"):  # other ranks wait here, and then find it ready
                    if not _is_ready(layout, wanted, len(frames)):
                        (folder / "stamp").unlink(missing_ok=True)
                        if self._convert_all(folder, frames, report) == len(frames):
                            write_text(folder / "stamp", wanted)
        metadata = panoptic_metadata(self.classes) | layout.to_metadata()
        return _read_records(layout, self.classes), metadata

    def cache_name(self, frames: list[Frame]) -> str:
        """Return the name of the cache folder. Splits that share `image_root` get one each."""
        labels = sorted({os.path.abspath(file) for frame in frames for file in frame.labels})
        parts = [str(self.image_root), *(frame.name for frame in frames[:1]), *labels]
        return f"{type(self).__name__}-{digest(parts)}"

    def stamps(self, frame: Frame) -> Iterator[str]:
        """Yield strings that change whenever the converted label of `frame` would."""
        yield self._settings + frame.picture
        yield from map(stamp, frame.labels)

    @cached_property
    def _settings(self) -> str:
        """A user's own format is also converted again after any edit of its Python file."""
        module, parts = type(self).__module__, [self.version, repr(self.categories)]
        if not module.startswith("unida_d2."):
            parts.append(stamp(getattr(sys.modules.get(module), "__file__", None) or ""))
        return digest(parts)

    def convert(self, frame: Frame, png: Path) -> Record:
        """Write one id map. A stuff class, and the crowd of a thing class, is one segment."""
        values, meaning = self.decode(frame)
        runs = Runs(values)
        segments: dict[tuple[int, int | None], Record] = {}
        ids, void_id = [], len(runs.values) + 1
        for value in runs.values:
            code, single = meaning(value)
            category = self.categories.get(code)
            if category is None:
                ids.append(void_id if code in self.void else 0)
                continue
            crowd = category.isthing and not single
            segment = {"id": len(segments) + 1, "category_id": category.id, "iscrowd": int(crowd)}
            key = category.id, value if category.isthing and single else None
            ids.append(segments.setdefault(key, segment)["id"])
        shapes = runs.save(ids, png, self.quick_png)
        entry = {"size": values.shape, "segments": [s | shapes[s["id"]] for s in segments.values()]}
        return entry | ({"notes": {"void_id": void_id}} if void_id in shapes else {})

    def _convert_all(self, folder: Path, frames: list[Frame], report: ErrorHandler) -> int:
        """Write panoptic.json and the id maps, and return how many labels succeeded."""
        logger.info("Preparing %d labels of %s in %s", len(frames), self.title, folder)
        journal = folder / "frames.jsonl"
        earlier = _read_journal(journal)
        with writing(folder, self.classes) as writer, journal.open("a") as lines:
            convert = partial(self._convert_if_changed, earlier, writer)
            for frame, entry in in_parallel(convert, frames, f"preparing {self.title}", report):
                if entry is not earlier.get(frame.name):
                    lines.write(f"\n{json.dumps([frame.name, entry])}")
                size, segments = entry["size"], entry["segments"]
                writer.enter(frame.name, frame.picture, size, segments, entry.get("notes"))
        return writer.images.count

    def _convert_if_changed(
        self, earlier: dict[str, Record], writer: Writer, frame: Frame
    ) -> Record:
        png, source = writer.label_file(frame.name), digest(self.stamps(frame))
        entry = earlier.get(frame.name)
        if entry and (entry["source"], entry["result"]) == (source, stamp(str(png))):
            return entry
        return self.convert(frame, png) | {"source": source, "result": stamp(str(png))}


def _read_journal(path: Path) -> dict[str, Record]:
    """Return each frame's last entry, and drop the older ones from the file."""
    entries: dict[str, Record] = {}
    with suppress(FileNotFoundError), path.open() as lines:
        for line in lines:
            with suppress(ValueError):  # a process that was killed leaves half a line
                entries.update([json.loads(line)])
        write_text(path, "\n".join(map(json.dumps, entries.items())))
    return entries


def _is_ready(layout: Layout, wanted: str, count: int) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        if layout.json_file.with_name("stamp").read_text() == wanted:
            return layout.json_file.is_file() and len(files_below(layout.labels)) >= count
    return False


def _read_records(layout: Layout, classes: Classes) -> list[Record]:
    """Read a converted set. This module wrote it, so it skips the checks of `annotations.load`."""
    kinds = {c.id: (number, c.isthing) for number, c in enumerate(classes)}
    pictures, labels = (os.path.join(folder, "") for folder in (layout.images, layout.labels))
    with without_collector():
        content, records = read_json(layout.json_file), []
        for image, annotation in zip(content["images"], content["annotations"], strict=True):
            for segment in annotation["segments_info"]:
                segment["category_id"], segment["isthing"] = kinds[segment["category_id"]]
            image["image_id"], image["file_name"] = image.pop("id"), pictures + image["file_name"]
            image["pan_seg_file_name"] = labels + annotation["file_name"]
            image["segments_info"] = annotation["segments_info"]
            records.append(image)
    return records
