"""Reads and writes COCO panoptic labels: a JSON file, and one PNG of ids per image."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from io import StringIO
from pathlib import Path

import numpy as np
import torch

from ....structures import Classes, PanopticLabel, Size
from ....utils.errors import UserError, as_user_error
from ...io.id_maps import Runs, colour_ids
from ...io.images import DAMAGE, open_picture
from ...io.json_list import JsonList
from ..base import LEFT_OUT, Record
from .layout import Layout

_MAX_REASON = 100  # characters; a reason is one of a few ASCII phrases
_CLOSING_BYTES = _MAX_REASON + 100  # all that follows the annotations, except the image entries


def read_label(
    record: Record, pick: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> PanopticLabel:
    """Read a record's ground truth. Its PNG may hold only the ids in its list of segments.

    A segment that is not in the PNG is dropped: later ones may have covered it. If the record has
    `unlisted_ids_are_void`, ids that are only in the PNG become unlabelled. If it has a `void_id`,
    those pixels are a last segment of the class `LEFT_OUT`, so that they never become background.
    `pick` may subsample the id map, as long as it keeps every id.
    """
    path, segments = record["pan_seg_file_name"], record["segments_info"]
    if "void_id" in record:
        segments = [*segments, {"id": record["void_id"], "category_id": LEFT_OUT, "iscrowd": 1}]
    listed = {segment["id"] for segment in segments}
    if 0 in listed:
        raise UserError(f"{path}: the JSON lists a segment 0, but that id means unlabelled")

    def fits(runs: Runs) -> bool:
        present = set(runs.values) - {0}
        if present >= listed:
            return present == listed or bool(record.get("unlisted_ids_are_void"))
        return bool(present) and present < listed

    with open_picture(path) as picture, as_user_error(path, *DAMAGE):
        runs = Runs(pick(colour_ids(picture)))
        # A single channel holds either palette colours (from a PNG optimiser) or the ids.
        if len(picture.getbands()) == 1 and not fits(runs):
            runs = Runs(pick(np.asarray(picture).astype(np.int32)))
    present = set(runs.values) - {0}
    if not fits(runs):
        raise UserError(
            f"{path}: segment ids differ from the JSON's; only in the JSON: "
            f"{sorted(listed - present)[:10]}, only in the PNG: {sorted(present - listed)[:10]}"
        )
    segments = [segment for segment in segments if segment["id"] in present]
    rows = {segment["id"]: row for row, segment in enumerate(segments, 1)}
    return PanopticLabel.of(
        torch.from_numpy(runs.paint(np.array([rows.get(id_, 0) for id_ in runs.values]))),
        [segment["category_id"] for segment in segments],
        crowd=torch.tensor([bool(s.get("iscrowd")) for s in segments], dtype=torch.bool),
    )


def write_label(label: PanopticLabel, classes: Classes, path: Path) -> list[Record]:
    """Save the id map, and return its `segments_info` with the dataset's own category ids."""
    label = label.to("cpu")
    runs = Runs(label.ids.numpy())
    numbers, crowd, scores = label.classes.tolist(), label.crowd.tolist(), label.scores().tolist()
    return [
        {"id": id_, "category_id": classes[numbers[id_ - 1]].id, "iscrowd": int(crowd[id_ - 1])}
        | shape
        | ({} if label.probs is None else {"score": round(scores[id_ - 1], 4)})
        for id_, shape in runs.save(runs.values, path).items()
        if id_
    ]


class Writer:
    """Adds labels to a COCO panoptic set. `writing` creates one."""

    def __init__(self, layout: Layout, classes: Classes, annotations: JsonList) -> None:
        self.layout, self.classes, self.annotations = layout, classes, annotations
        self.images = _ImageEntries()
        self.partial_reason: str | None = None  # why some images are missing, if any are

    def label_file(self, name: str) -> Path:
        return self.layout.labels / f"{name}.png"

    def add(self, name: str, picture_name: str, label: PanopticLabel) -> None:
        """Write and list a label. `name` is the image's id and, with ".png", the label's file."""
        segments = write_label(label, self.classes, self.label_file(name))
        self.enter(name, picture_name, label.size, segments)

    def enter(
        self,
        name: str,
        picture_name: str,
        size: Size,
        segments: list[Record],
        notes: Record | None = None,
    ) -> None:
        """List a label that is already in `label_file(name)`. `notes` are extra image fields."""
        image = {"id": name, "file_name": picture_name, "width": size[1], "height": size[0]}
        image |= notes or {}
        entry = (",\n" if self.images.count else "") + json.dumps(image)
        self.annotations.append(
            {"image_id": image["id"], "file_name": f"{name}.png", "segments_info": segments},
            reserve=len(entry),
        )
        self.images.text.write(entry)
        self.images.count += 1

    def finish(self) -> None:
        info: Record = {"partial": self.partial_reason is not None}
        if self.partial_reason is not None:
            info["reason"] = self.partial_reason[:_MAX_REASON]
        images = self.images.text.getvalue()
        self.annotations.finish(f'\n],\n"images": [\n{images}\n],\n"info": {json.dumps(info)}}}\n')


@dataclass
class _ImageEntries:
    """The JSON text of the "images" list, which is written after the annotations."""

    text: StringIO = field(default_factory=StringIO)
    count: int = 0


@contextmanager
def writing(folder: Path, classes: Classes) -> Iterator[Writer]:
    """Write labels to `folder`/panoptic/, and panoptic.json at the end of the block.

    After an exception there is no panoptic.json, unless the block has set the writer's
    `partial_reason`. Then the file lists the labels so far, and its "info" says that it is partial.
    """
    layout = Layout.in_folder(folder)
    opening = f'{{"categories": {json.dumps(classes.to_coco())},\n"annotations": [\n'
    writer = Writer(layout, classes, JsonList(layout.json_file, opening, _CLOSING_BYTES))
    completed = False
    try:
        yield writer
        completed = True
    finally:
        try:
            if completed or writer.partial_reason is not None:
                writer.finish()
        finally:
            writer.annotations.discard()
