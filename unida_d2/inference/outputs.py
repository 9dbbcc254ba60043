"""The output folder of `predict`: COCO panoptic files, and each other form that is asked for."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..data.formats.base import Record
from ..data.formats.coco.panoptic import Writer, write_label, writing
from ..data.io.json_list import JsonList
from ..data.io.overlay import overlay
from ..data.io.video import VideoWriter
from ..structures import Classes, PanopticLabel
from ..utils.errors import UserError
from .inputs import Input, Item
from .item_files import ItemFiles
from .segment_masks import segment_masks
from .writers import WRITERS, DatasetWriter

FORMS = ("overlays", "semantic", "instances")  # optional outputs, besides those of `WRITERS`
_MAX_JPEG_SIDE = 65500
_DRAWN_AT_ONCE = 2**22  # pixels; drawing takes several times the memory of its result
_LIST_END = "\n]\n"


class Outputs:
    """The output folder of one prediction job. `writing_outputs` creates it."""

    def __init__(
        self,
        folder: Path,
        writer: Writer,
        forms: Collection[str],
        datasets: Sequence[DatasetWriter],
    ) -> None:
        self.folder, self.writer, self.forms, self.classes = folder, writer, forms, writer.classes
        self.instances: JsonList | None = None
        self.video: VideoWriter | None = None
        self.datasets = datasets

    def add(
        self, item: Item, label: PanopticLabel, plain: PanopticLabel | None, domain: str | None
    ) -> None:
        """Write all outputs of one item. If a write fails, the item's other files are removed.

        `plain` is the prediction without a memory, which is drawn to the left of `label`.
        """
        with ItemFiles() as files:
            with files.new(self.writer.label_file(item.name)) as id_map:
                segments = write_label(label, self.classes, id_map)
            if "semantic" in self.forms:
                path = self.folder / "semantic" / f"{item.name}.png"
                files.write_pixels(path, self._semantic_map(label), format="PNG", compress_level=3)
            if "overlays" in self.forms:
                self._draw(item, [label] if plain is None else [plain, label], files)
            if self.instances is not None:
                files.append(self.instances, *self._instance_results(item, label, segments))
            for dataset in self.datasets:
                dataset.add(item, label, segments, files)
            notes = {"id": item.id, "frame": item.frame, "domain": domain}
            notes = {key: value for key, value in notes.items() if value is not None}
            self.writer.enter(item.name, item.source.relative, label.size, segments, notes)
            files.pop_all()

    def mark_partial(self, reason: str) -> None:
        """Record in panoptic.json that predictions are missing. The first reason is kept."""
        self.writer.partial_reason = self.writer.partial_reason or reason

    def close_video(self) -> None:
        if self.video:
            self.video.close()

    def _semantic_map(self, label: PanopticLabel) -> np.ndarray:
        kind = _semantic_type(self.classes)
        ids = [self.classes[number].id for number in label.classes.tolist()]
        return np.array([np.iinfo(kind).max, *ids], kind)[label.ids.numpy()]

    def _instance_results(
        self, item: Item, label: PanopticLabel, segments: list[Record]
    ) -> Iterator[Record]:
        for mask in segment_masks(label, segments):
            if self.classes[mask.class_index].isthing:
                result = {key: mask.info[key] for key in ("category_id", "bbox", "score")}
                yield {"image_id": item.id, **result, "segmentation": mask.rle()}

    def _draw(self, item: Item, labels: list[PanopticLabel], files: ItemFiles) -> None:
        drawing, folder = _overlays(item.picture, labels, self.classes), self.folder / "overlays"
        if item.rate is not None:
            path = folder / f"{item.source.name}.mp4"
            if self.video is None or self.video.path != path:
                self.close_video()
                self.video = VideoWriter(path, item.rate, drawing)
            self.video.add(drawing)
        elif max(drawing.shape) <= _MAX_JPEG_SIDE:
            files.write_pixels(folder / f"{item.name}.jpg", drawing, format="JPEG", quality=90)
        else:
            files.write_pixels(folder / f"{item.name}.png", drawing, format="PNG")


def _overlays(picture: np.ndarray, labels: list[PanopticLabel], classes: Classes) -> np.ndarray:
    """Draw each label over the picture, side by side, in bands of rows."""
    height, width = picture.shape[:2]
    drawing = np.empty((height, len(labels), width, 3), np.uint8)
    step = max(1, _DRAWN_AT_ONCE // width)
    for top in range(0, height, step):
        rows = slice(max(top - 1, 0), top + step)  # an outline depends on the row above
        for side, label in enumerate(labels):
            band = overlay(picture[rows], replace(label, ids=label.ids[rows]), classes)
            drawing[top : top + step, side] = np.asarray(band)[top - rows.start :]
    return drawing.reshape(height, -1, 3)


def _semantic_type(classes: Classes) -> type[np.uint8 | np.uint16]:
    """The smallest type that holds every category id, and one more value for void."""
    for kind in (np.uint8, np.uint16):
        if all(0 <= c.id < np.iinfo(kind).max for c in classes):
            return kind
    raise UserError("--semantic: a PNG holds category ids from 0 to 65534 only")


@contextmanager
def writing_outputs(
    folder: Path, classes: Classes, forms: Collection[str], inputs: Sequence[Input]
) -> Iterator[Outputs]:
    """Open `folder` for the panoptic files and any of `FORMS` and `WRITERS`.

    However the block ends, the JSON files are completed with the items that were written. After
    an exception, panoptic.json is marked as partial.
    """
    if "semantic" in forms:
        _semantic_type(classes)
    datasets = [
        kind(folder / name, classes, inputs) for name, kind in WRITERS.items() if name in forms
    ]
    with writing(folder, classes) as writer:
        outputs = Outputs(folder, writer, forms, datasets)
        try:
            with ExitStack() as stack:
                if "instances" in forms:
                    outputs.instances = JsonList(folder / "instances.json", "[\n", len(_LIST_END))
                    stack.callback(outputs.instances.discard)
                    stack.callback(outputs.instances.finish, _LIST_END)
                for dataset in datasets:
                    dataset.start()
                    stack.callback(dataset.finish)
                stack.callback(outputs.close_video)
                yield outputs
        except BaseException as error:
            interrupted = isinstance(error, KeyboardInterrupt)
            outputs.mark_partial("interrupted" if interrupted else "stopped by an error")
            raise
