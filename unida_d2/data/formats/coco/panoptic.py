"""Labels from and to the COCO panoptic format: a JSON file, and one PNG of ids per image."""

import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch

from ....structures import Classes, PanopticLabel, Size
from ....utils.errors import UserError, as_user_error
from ....utils.files import atomic_write
from ...io.id_maps import Runs, colour_ids
from ...io.images import DAMAGE, open_picture
from .annotations import Record
from .layout import Layout


def read_label(
    record: Record, pick: Callable[[np.ndarray], np.ndarray] = np.asarray
) -> PanopticLabel:
    """A record's ground truth. Its PNG and its list of segments must hold the same ids.

    `pick` may cut the map down to some of its pixels, as long as it keeps every id.
    """
    path, segments = record["pan_seg_file_name"], record["segments_info"]
    rows = {segment["id"]: row for row, segment in enumerate(segments, 1)}
    if 0 in rows:
        raise UserError(f"{path}: the JSON lists a segment 0, but that id means unlabelled")
    with open_picture(path) as picture, as_user_error(path, *DAMAGE):
        runs = Runs(pick(colour_ids(picture)))
        # One channel holds colours if an optimiser made it so, and otherwise the ids themselves.
        if set(runs.values) - {0} != rows.keys() and len(picture.getbands()) == 1:
            runs = Runs(pick(np.asarray(picture).astype(np.int32)))
    absent, unlisted = rows.keys() - set(runs.values), set(runs.values) - rows.keys() - {0}
    if absent or unlisted:
        raise UserError(
            f"{path}: segment ids differ from the JSON's; only in the JSON: "
            f"{sorted(absent)[:10]}, only in the PNG: {sorted(unlisted)[:10]}"
        )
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


class JsonList:
    """Writes the items of a list as they come, so that none stays in memory."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.count = file, 0

    def append(self, item: Any) -> None:
        self.file.write((",\n" if self.count else "") + json.dumps(item))
        self.count += 1


class Writer:
    def __init__(self, layout: Layout, classes: Classes, images: JsonList, notes: JsonList) -> None:
        self.layout, self.classes, self.images, self.annotations = layout, classes, images, notes

    def label_file(self, name: str) -> Path:
        return self.layout.labels / f"{name}.png"

    def add(self, name: str, picture_name: str, label: PanopticLabel) -> None:
        """`name` is the image's id and, with ".png", the name of its label."""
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
        """List a label that is already in `label_file(name)`. `notes` join the image's entry."""
        image = {"id": name, "file_name": picture_name, "width": size[1], "height": size[0]}
        image |= notes or {}
        self.images.append(image)
        self.annotations.append(
            {"image_id": image["id"], "file_name": f"{name}.png", "segments_info": segments}
        )


@contextmanager
def writing(folder: Path, classes: Classes) -> Iterator[Writer]:
    """Collects labels into `folder`/panoptic/. panoptic.json appears when the block has ended."""
    layout = Layout.in_folder(folder)
    with (
        atomic_write(layout.json_file) as partial,
        partial.open("w") as file,
        tempfile.TemporaryFile("w+", dir=folder) as images,
    ):
        file.write(f'{{"categories": {json.dumps(classes.to_coco())},\n"annotations": [\n')
        yield Writer(layout, classes, JsonList(images), JsonList(file))
        file.write('\n],\n"images": [\n')
        images.seek(0)
        shutil.copyfileobj(images, file)
        file.write("\n]}\n")
