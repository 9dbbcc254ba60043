"""Writes each prediction as it comes, in the forms that were asked for."""

from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from pycocotools import mask as coco_mask

from ..data.formats.coco.panoptic import JsonList, Writer, write_label, writing
from ..data.io.overlay import overlay
from ..data.io.video import VideoWriter
from ..structures import Classes, PanopticLabel
from ..utils.errors import UserError
from ..utils.files import atomic_write
from .inputs import Item


class Outputs:
    def __init__(self, folder: Path, writer: Writer, forms: Collection[str]) -> None:
        self.folder, self.writer, self.forms, self.classes = folder, writer, forms, writer.classes
        self.instances: JsonList | None = None
        self.video: VideoWriter | None = None

    def add(
        self, item: Item, label: PanopticLabel, plain: PanopticLabel | None, domain: str | None
    ) -> None:
        """`plain` is the prediction without a memory, to draw beside the one with it."""
        segments = write_label(label, self.classes, self.writer.label_file(item.name))
        notes = {"id": item.id, "frame": item.frame, "domain": domain}
        notes = {key: value for key, value in notes.items() if value is not None}
        self.writer.enter(item.name, item.source.relative, label.size, segments, notes)
        if "overlays" in self.forms:
            labels = [label] if plain is None else [plain, label]
            self._draw(
                item,
                np.hstack([np.asarray(overlay(item.picture, x, self.classes)) for x in labels]),
            )
        if "semantic" in self.forms:
            kind = _semantic_type(self.classes)
            ids = torch.tensor([c.id for c in self.classes])[label.classes]
            pixels = label.paint(ids, np.iinfo(kind).max).numpy().astype(kind)
            Image.fromarray(pixels).save(
                self._file("semantic", f"{item.name}.png"), compress_level=3
            )
        if self.instances is not None:
            columns = np.asfortranarray(label.ids.int().numpy())
            for segment in segments:
                if self.classes[label.classes[segment["id"] - 1]].isthing:
                    mask = coco_mask.encode((columns == segment["id"]).view(np.uint8))
                    result = {key: segment[key] for key in ("category_id", "bbox", "score")}
                    result["segmentation"] = {**mask, "counts": mask["counts"].decode()}
                    self.instances.append({"image_id": item.id, **result})

    def _draw(self, item: Item, drawing: np.ndarray) -> None:
        if item.frame is None:
            picture = Image.fromarray(drawing)
            suffix = "jpg" if max(picture.size) <= _JPEG_SIDE else "png"
            picture.save(self._file("overlays", f"{item.name}.{suffix}"), quality=90)
            return
        path = self.folder / "overlays" / f"{item.source.name}.mp4"
        if self.video is None or self.video.path != path:
            self.close_video()
            self.video = VideoWriter(path, item.rate, drawing)
        self.video.add(drawing)

    def close_video(self) -> None:
        if self.video:
            self.video.close()

    def _file(self, form: str, name: str) -> Path:
        path = self.folder / form / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path


_JPEG_SIDE = 65500  # the longest that libjpeg writes


def _semantic_type(classes: Classes) -> type[np.uint8 | np.uint16]:
    """The smallest that holds every category id, and one more value for void."""
    for kind in (np.uint8, np.uint16):
        if all(0 <= c.id < np.iinfo(kind).max for c in classes):
            return kind
    raise UserError("--semantic: a PNG holds category ids from 0 to 65534 only")


@contextmanager
def writing_outputs(folder: Path, classes: Classes, forms: Collection[str]) -> Iterator[Outputs]:
    """`forms`: any of "overlays", "semantic" and "instances", besides the panoptic files."""
    if "semantic" in forms:
        _semantic_type(classes)
    with ExitStack() as stack:
        outputs = Outputs(folder, stack.enter_context(writing(folder, classes)), forms)
        stack.callback(outputs.close_video)
        if "instances" in forms:
            partial = stack.enter_context(atomic_write(folder / "instances.json"))
            file = stack.enter_context(partial.open("w"))
            file.write("[\n")
            stack.callback(file.write, "\n]\n")
            outputs.instances = JsonList(file)
        yield outputs
