"""Collects the statistics and the problems of a dataset, for `unida-d2 check`."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ...structures import Classes, PanopticLabel, Size
from ...utils.errors import UserError, handle_errors
from ...utils.sequences import spread
from ..annotations import SegmentCounts, covered_warnings, has_background
from ..formats.base import LEFT_OUT, Dataset, Record
from ..io.images import read_picture
from ..io.overlay import overlay
from ..io.parallel import in_parallel
from ..pairs import read_pair

_COLUMNS, _ROWS, _CELL, _LINE = 3, 4, (512, 288), 16  # of the contact sheet


@dataclass
class Survey:
    name: str
    problems: list[UserError] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    label_format: str | None = None
    assumptions: list[str] = field(default_factory=list)
    has_background: bool = False
    records: list[Record] = field(default_factory=list)  # those without a problem
    classes: Classes = field(default_factory=Classes)
    sizes: Counter[Size] = field(default_factory=Counter)
    # Per class number: the images that have it, its segments, its crowds, and its pixels.
    images: Counter[int] = field(default_factory=Counter)
    segments: Counter[int] = field(default_factory=Counter)
    crowds: Counter[int] = field(default_factory=Counter)
    pixels: Counter[int] = field(default_factory=Counter)

    @property
    def all_pixels(self) -> int:
        return sum(height * width * count for (height, width), count in self.sizes.items())


def survey(name: str, dataset: Dataset) -> Survey:
    """Read every picture and label of `dataset`, and collect its problems instead of raising."""
    found = Survey(name)
    report, covered = found.problems.append, {}
    with handle_errors(report):
        records, metadata = dataset.load(report)
        if records and "pan_seg_file_name" in records[0]:
            found.classes = Classes.from_metadata(metadata)
            found.label_format = metadata.get("label_format")
            found.assumptions = metadata.get("assumptions", [])
            found.has_background = has_background(found.classes, records)
            found.warnings += SegmentCounts(found.classes, records).warnings()
        for record, (size, rows) in in_parallel(_measure, records, f"checking {name}", report):
            found.records.append(record)
            found.sizes[size] += 1
            found.images.update({number for number, _, _ in rows})
            for number, area, crowd in rows:
                found.segments[number] += 1
                found.crowds[number] += crowd
                found.pixels[number] += area
            covered[record["file_name"]] = len(record.get("segments_info", ())) - len(rows)
    found.warnings += covered_warnings(covered)
    return found


def _read(record: Record) -> tuple[np.ndarray, PanopticLabel | None]:
    if "pan_seg_file_name" in record:
        picture, label = read_pair(record)
        return picture, label.select(label.classes != LEFT_OUT)
    return read_picture(record["file_name"]), None


def _measure(record: Record) -> tuple[Size, list[tuple[int, int, bool]]]:
    """Return a picture's size, and the class, area and crowd flag of each of its segments."""
    picture, label = _read(record)
    columns = () if label is None else (label.classes, label.areas(), label.crowd)
    rows = zip(*(column.tolist() for column in columns), strict=True)
    return (picture.shape[0], picture.shape[1]), list(rows)


def contact_sheet(found: Survey) -> Image.Image:
    """Draw evenly spaced pictures with their labels, above a legend of the class colours."""
    records, (width, height) = spread(found.records, _COLUMNS * _ROWS), _CELL
    top, per_line = -(-len(records) // _COLUMNS) * (height + _LINE), _COLUMNS * 4
    legend_height = -(-len(found.classes) // per_line) * _LINE
    sheet = Image.new("RGB", (_COLUMNS * width, top + legend_height), "white")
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
