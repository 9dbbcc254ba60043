"""Reads all of a dataset, and notes what it holds and what is wrong with it."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from detectron2.data import DatasetCatalog, MetadataCatalog
from PIL import Image, ImageDraw, ImageOps

from ...structures import Classes, PanopticLabel, Size
from ...utils.errors import UserError, handle_errors
from ...utils.sequences import spread
from ..catalog import BUILT_IN, catalog_records, separated_set
from ..formats.base import Dataset, PictureFolder
from ..formats.coco.annotations import Record
from ..formats.coco.layout import Layout
from ..io.images import read_picture
from ..io.overlay import overlay
from ..io.parallel import in_parallel
from ..locate import parts_of
from ..pairs import read_pair

_COLUMNS, _ROWS, _CELL, _LINE = 3, 4, (512, 288), 16  # of the contact sheet


@dataclass
class Survey:
    name: str
    problems: list[UserError] = field(default_factory=list)
    records: list[Record] = field(default_factory=list)  # those without a problem
    classes: Classes = field(default_factory=Classes)
    sizes: Counter[Size] = field(default_factory=Counter)
    # Per class number: the images that have it, its segments, and its pixels.
    images: Counter[int] = field(default_factory=Counter)
    segments: Counter[int] = field(default_factory=Counter)
    pixels: Counter[int] = field(default_factory=Counter)

    @property
    def all_pixels(self) -> int:
        return sum(height * width * count for (height, width), count in self.sizes.items())


def datasets_named(name: str) -> dict[str, Dataset | None]:
    """None stands for an entry of Detectron2's catalog that another reader fills."""
    if name in DatasetCatalog:
        return {name: BUILT_IN.get(name) or separated_set(name)}
    return dict(parts_of(name))


def survey(name: str, dataset: Dataset | None) -> Survey:
    found = Survey(name)
    report = found.problems.append
    if isinstance(dataset, PictureFolder):
        layout = Layout.in_folder(dataset.folder.parent)
        if (
            layout.images == dataset.folder
            and layout.labels.is_dir()
            and not layout.json_file.exists()
        ):
            report(UserError(f"{layout.json_file}: missing, so {layout.labels} cannot be read"))
    with handle_errors(report):
        records, metadata = (
            dataset.load(report)
            if dataset
            else (catalog_records(name), vars(MetadataCatalog.get(name)))
        )
        if records and "pan_seg_file_name" in records[0]:
            found.classes = Classes.from_metadata(metadata)
        for record, (size, areas) in in_parallel(_measure, records, f"checking {name}", report):
            found.records.append(record)
            found.sizes[size] += 1
            found.images.update({number for number, _ in areas})
            for number, area in areas:
                found.segments[number] += 1
                found.pixels[number] += area
    return found


def _read(record: Record) -> tuple[np.ndarray, PanopticLabel | None]:
    if "pan_seg_file_name" in record:
        return read_pair(record)
    return read_picture(record["file_name"]), None


def _measure(record: Record) -> tuple[Size, list[tuple[int, int]]]:
    picture, label = _read(record)
    rows = () if label is None else zip(label.classes.tolist(), label.areas().tolist(), strict=True)
    return (picture.shape[0], picture.shape[1]), list(rows)


def contact_sheet(found: Survey) -> Image.Image:
    """Overlays from all over the dataset, above a key to the colours."""
    records, (width, height) = spread(found.records, _COLUMNS * _ROWS), _CELL
    top, per_line = -(-len(records) // _COLUMNS) * (height + _LINE), _COLUMNS * 4
    key_height = -(-len(found.classes) // per_line) * _LINE
    sheet = Image.new("RGB", (_COLUMNS * width, top + key_height), "white")
    draw = ImageDraw.Draw(sheet)
    for index, record in enumerate(records):
        picture, label = _read(record)
        small = ImageOps.contain(Image.fromarray(picture), (width - 2, height))
        if label is not None:
            small = overlay(np.asarray(small), label.resized(small.size[::-1]), found.classes)
        x, y = index % _COLUMNS * width, index // _COLUMNS * (height + _LINE)
        draw.text((x, y + 2), ascii(record["file_name"][-80:])[1:-1], "black")
        sheet.paste(small, (x, y + _LINE))
    for index, category in enumerate(found.classes):
        x, y = index % per_line * width // 4, top + index // per_line * _LINE
        draw.rectangle((x, y + 2, x + 11, y + 13), category.color)
        draw.text((x + 15, y + 2), ascii(category.name[:20])[1:-1], "black")
    return sheet
