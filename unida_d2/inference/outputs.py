"""Writes predictions as COCO panoptic files, overlays, semantic maps and COCO instance results."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from ..data.formats.coco.annotations import Record
from ..data.formats.coco.panoptic import Writer, write_label, writing
from ..data.io.json_list import JsonList
from ..data.io.overlay import overlay
from ..data.io.video import VideoWriter
from ..structures import Classes, PanopticLabel
from ..utils.errors import UserError
from ..utils.files import write_errors
from .inputs import Item

FORMS = ("overlays", "semantic", "instances")  # optional outputs, besides the panoptic files
_MAX_JPEG_SIDE = 65500
_LIST_END = "\n]\n"


class Outputs:
    """The output folder of one prediction job. `writing_outputs` creates it."""

    def __init__(self, folder: Path, writer: Writer, forms: Collection[str]) -> None:
        self.folder, self.writer, self.forms, self.classes = folder, writer, forms, writer.classes
        self.instances: JsonList | None = None
        self.video: VideoWriter | None = None

    def add(
        self, item: Item, label: PanopticLabel, plain: PanopticLabel | None, domain: str | None
    ) -> None:
        """Write all outputs of one item. If a write fails, the item's other files are removed.

        `plain` is the prediction without a memory, which is drawn to the left of `label`.
        """
        with ExitStack() as undo:
            id_map = self.writer.label_file(item.name)
            undo.callback(_remove, id_map)
            segments = write_label(label, self.classes, id_map)
            if "semantic" in self.forms:
                path = self.folder / "semantic" / f"{item.name}.png"
                _save(self._semantic_map(label), path, undo, format="PNG", compress_level=3)
            if "overlays" in self.forms:
                self._draw(item, [label] if plain is None else [plain, label], undo)
            if self.instances is not None:
                undo.callback(self.instances.rewind, self.instances.position())
                self.instances.append(*self._instance_results(item, label, segments))
            notes = {"id": item.id, "frame": item.frame, "domain": domain}
            notes = {key: value for key, value in notes.items() if value is not None}
            self.writer.enter(item.name, item.source.relative, label.size, segments, notes)
            undo.pop_all()

    def mark_partial(self, reason: str) -> None:
        """Record in panoptic.json that predictions are missing. The first reason is kept."""
        self.writer.partial_reason = self.writer.partial_reason or reason

    def close_video(self) -> None:
        if self.video:
            self.video.close()

    def _semantic_map(self, label: PanopticLabel) -> np.ndarray:
        kind = _semantic_type(self.classes)
        ids = torch.tensor([c.id for c in self.classes])[label.classes]
        return label.paint(ids, np.iinfo(kind).max).numpy().astype(kind)

    def _instance_results(
        self, item: Item, label: PanopticLabel, segments: list[Record]
    ) -> Iterator[Record]:
        columns = np.asfortranarray(label.ids.int().numpy())
        for segment in segments:
            if self.classes[label.classes[segment["id"] - 1]].isthing:
                mask = coco_mask.encode((columns == segment["id"]).view(np.uint8))
                result = {key: segment[key] for key in ("category_id", "bbox", "score")}
                result["segmentation"] = {**mask, "counts": mask["counts"].decode()}
                yield {"image_id": item.id, **result}

    def _draw(self, item: Item, labels: list[PanopticLabel], undo: ExitStack) -> None:
        drawing = np.hstack([np.asarray(overlay(item.picture, x, self.classes)) for x in labels])
        folder = self.folder / "overlays"
        if item.rate is not None:
            path = folder / f"{item.source.name}.mp4"
            if self.video is None or self.video.path != path:
                self.close_video()
                self.video = VideoWriter(path, item.rate, drawing)
            self.video.add(drawing)
        elif max(drawing.shape) <= _MAX_JPEG_SIDE:
            _save(drawing, folder / f"{item.name}.jpg", undo, format="JPEG", quality=90)
        else:
            _save(drawing, folder / f"{item.name}.png", undo, format="PNG")


def _save(pixels: np.ndarray, path: Path, undo: ExitStack, **options: Any) -> None:
    undo.callback(_remove, path)
    with write_errors(path):
        # Given a real file, Pillow's JPEG encoder does not notice a short write.
        Image.fromarray(pixels).save(encoded := BytesIO(), **options)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded.getvalue())


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _semantic_type(classes: Classes) -> type[np.uint8 | np.uint16]:
    """The smallest type that holds every category id, and one more value for void."""
    for kind in (np.uint8, np.uint16):
        if all(0 <= c.id < np.iinfo(kind).max for c in classes):
            return kind
    raise UserError("--semantic: a PNG holds category ids from 0 to 65534 only")


@contextmanager
def writing_outputs(folder: Path, classes: Classes, forms: Collection[str]) -> Iterator[Outputs]:
    """Open `folder` for the panoptic files and any of `FORMS`.

    However the block ends, the JSON files are completed with the items that were written. After
    an exception, panoptic.json is marked as partial.
    """
    if "semantic" in forms:
        _semantic_type(classes)
    with writing(folder, classes) as writer:
        outputs = Outputs(folder, writer, forms)
        try:
            with ExitStack() as stack:
                if "instances" in forms:
                    outputs.instances = JsonList(folder / "instances.json", "[\n", len(_LIST_END))
                    stack.callback(outputs.instances.discard)
                    stack.callback(outputs.instances.finish, _LIST_END)
                stack.callback(outputs.close_video)
                yield outputs
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            outputs.mark_partial("interrupted" if interrupted else "stopped by an error")
            raise
