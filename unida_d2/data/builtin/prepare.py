"""Turns a download's labels into COCO panoptic files in the cache, once.

<cache>/prepared/<split>-<which download>/
    panoptic/, panoptic.json   the result
    frames/                    each finished label's entry, so that no work is repeated
    stamp                      of the files that panoptic.json was made from; written last
"""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

from filelock import FileLock

from ...utils.errors import ErrorHandler, UserError, as_user_error, raise_error
from ...utils.files import cache_root, digest, stamp, write_text
from ..formats.coco.annotations import Record, read_json, without_collector
from ..formats.coco.layout import Layout
from ..formats.coco.panoptic import Writer, writing
from ..io.folders import files_below, inside
from ..io.id_maps import Runs
from ..io.parallel import in_parallel
from . import readers
from .split import Download, Frame, Split

logger = logging.getLogger(__name__)

VERSION = "1"  # raise it when a reader or a class table changes its result


def load(
    name: str, split: Split, root: Path, report: ErrorHandler = raise_error
) -> tuple[list[Record], Layout]:
    root = root.resolve()
    folder = cache_root() / "prepared" / f"{name}-{digest([str(root)])}"
    layout = Layout(folder / "panoptic.json", inside(root, split.pictures), folder / "panoptic")
    frames = split.frames(root, report)
    wanted = digest(text for frame in frames for text in _stamps(split.download, layout, frame))
    if not _is_ready(layout, wanted, len(frames)):
        with as_user_error(
            f"cannot write to {folder}; set UNIDA_D2_CACHE to another folder", OSError
        ):
            folder.mkdir(parents=True, exist_ok=True)
            with FileLock(folder / "lock"):  # other ranks wait here, and then find it ready
                if not _is_ready(layout, wanted, len(frames)):
                    (folder / "stamp").unlink(missing_ok=True)
                    if _prepare(split.download, layout, frames, report) == len(frames):
                        write_text(folder / "stamp", wanted)
    return _records(split.download, layout), layout


def _stamps(download: Download, layout: Layout, frame: Frame) -> Iterator[str]:
    yield VERSION + frame.picture
    yield from map(stamp, frame.labels)
    if download.read is readers.gta5:  # the one reader that looks at the picture
        yield stamp(os.path.join(layout.images, frame.picture))


def _is_ready(layout: Layout, wanted: str, count: int) -> bool:
    with suppress(FileNotFoundError, NotADirectoryError):
        if layout.json_file.with_name("stamp").read_text() == wanted:
            return layout.json_file.is_file() and len(files_below(layout.labels)) >= count
    return False


def _prepare(download: Download, layout: Layout, frames: list[Frame], report: ErrorHandler) -> int:
    folder = layout.json_file.parent
    logger.info("Preparing %d labels of %s in %s", len(frames), download.title, folder)
    with writing(folder, download.coding.classes) as writer:
        convert = partial(_entry, download, layout, writer)
        for frame, entry in in_parallel(convert, frames, f"preparing {download.title}", report):
            writer.enter(frame.name, frame.picture, entry["size"], entry["segments"])
    return writer.images.count


def _entry(download: Download, layout: Layout, writer: Writer, frame: Frame) -> Record:
    png = writer.label_file(frame.name)
    note = layout.json_file.parent / "frames" / f"{frame.name}.json"
    source = digest(_stamps(download, layout, frame))
    with suppress(UserError):
        entry: Record = read_json(note)
        if (entry["source"], entry["result"]) == (source, stamp(str(png))):
            return entry
    entry = convert(download, os.path.join(layout.images, frame.picture), frame.labels, png)
    write_text(note, json.dumps({**entry, "source": source, "result": stamp(str(png))}))
    return entry


def convert(download: Download, picture: str, labels: tuple[str, ...], png: Path) -> Record:
    """Write one label. A stuff class, and the crowd of a thing class, is one segment."""
    values, meaning = download.read(picture, *labels)
    runs = Runs(values)
    segments: dict[tuple[int, int | None], Record] = {}
    ids = []
    for value in runs.values:
        code, single = meaning(value)
        category = download.coding.by_code.get(code)
        if category is None:
            ids.append(0)
            continue
        crowd = category.isthing and not single
        segment = {"id": len(segments) + 1, "category_id": category.id, "iscrowd": int(crowd)}
        key = category.id, value if category.isthing and single else None
        ids.append(segments.setdefault(key, segment)["id"])
    shapes = runs.save(ids, png)
    return {"size": values.shape, "segments": [s | shapes[s["id"]] for s in segments.values()]}


def _records(download: Download, layout: Layout) -> list[Record]:
    """This file is ours, so it needs none of the care that `coco_json` takes."""
    kinds = {c.id: (number, c.isthing) for number, c in enumerate(download.coding.classes)}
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
