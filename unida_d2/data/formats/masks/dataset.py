"""Finds and loads the sets whose labels are mask images."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from ....utils.errors import ErrorHandler, UserError
from ...io.folders import entries
from ...io.set_folders import sibling_splits
from ..base import Dataset, Format, register_format
from ..class_file import ClassFile, class_key
from ..tool_dataset import Item, Labels, ToolDataset, warn_of
from . import classes, instances
from .layout import MaskFiles, find_masks
from .names import Names, find_names
from .survey import Survey, survey_masks

_SMOOTHED = (
    "it has many values along its edges, as after JPEG or smooth resizing; export the masks again "
    "as PNG, and resize them by nearest neighbour only"
)


@register_format
class MaskFormat(Format):
    order = 50
    labels_only = True

    def find(self, path: Path) -> dict[str, Dataset]:
        path = Path(os.path.abspath(path))
        splits = find_masks(path)
        if not splits and (pickles := [p for p in entries(path) if p.name.endswith("_seg.npy")]):
            raise UserError(
                f"{pickles[0]}: Cellpose's _seg.npy files are pickles, which can run code, so they "
                "are not opened; save the masks as PNG or TIFF, named x_masks.png"
            )
        return {split: MaskSet(path, split, splits) for split in splits}


class MaskSet(ToolDataset):
    def __init__(self, root: Path, split: str, splits: dict[str, MaskFiles]) -> None:
        self.root, self.files, self.splits = root, splits[split], splits
        super().__init__(f"{root}@{split}" if len(splits) > 1 else str(root), root)

    @property
    def labelled(self) -> bool:
        return bool(self.files.masks)  # VOC lists its test pictures, and has no masks for them

    def pictures(self) -> list[str]:
        return self.files.pictures

    def labels(self, class_file: ClassFile, report: ErrorHandler) -> Labels:
        files = self.files
        warn_of(self.title, "pictures have no mask and are not used", files.unlabelled)
        warn_of(self.title, "masks have no picture", files.unused)
        if files.per_object:
            table, said = instances.object_table(class_file)
            items = [Item(picture, (*masks, picture)) for picture, masks in files.masks.items()]
            return Labels("one mask per object", table, items, instances.decode_object_masks, said)
        items = list(self._items(report))
        facts = survey_masks([item.files for item in items], self.title, report)
        facts = self._facts_of_other_splits() | facts
        names = find_names(self.root, files.folder, class_file)
        if class_file.masks != "instances":
            named = len(names.by_key) if names else 0
            smoothed = {
                f for f, own in facts.items() if own["smoothed"] and len(own["codes"]) > named
            }
            for item in (item for item in items if item.files[0] in smoothed):
                report(UserError(f"{item.files[0]}: {_SMOOTHED}"))
            facts = {file: own for file, own in facts.items() if file not in smoothed}
        items, survey = [item for item in items if item.files[0] in facts], Survey(facts)
        if not items:
            raise UserError(f"{self.title}: no picture has a mask that can be read")
        as_instances, said = self._holds_instances(survey, names, class_file)
        if as_instances:
            labels = self._instances(items, survey, class_file)
        else:
            labels = _classes(items, survey, names, class_file, report)
        return replace(labels, assumptions=said + labels.assumptions)

    def _items(self, report: ErrorHandler) -> Iterator[Item]:
        owners: dict[str, str] = {}
        for picture, (mask, *more) in self.files.masks.items():
            if more:
                report(UserError(f"{picture}: both {mask} and {more[0]} could be its mask"))
            elif (first := owners.setdefault(mask, picture)) != picture:
                report(UserError(f"{mask}: it could be the mask of {first} or of {picture}"))
            else:
                yield Item(picture, self.files.label_of(picture))

    def _facts_of_other_splits(self) -> dict[str, Any]:
        """Describe the other splits' masks of the same kind, so that all get the same classes."""
        splits = list(self.splits.values())
        for folder in sibling_splits(self.root):
            with suppress(UserError):
                splits += find_masks(folder).values()
        labels = {
            files.label_of(picture)
            for files in splits
            if files.kind == self.files.kind
            for picture in files.masks.keys() - self.files.masks.keys()
        }
        return survey_masks(sorted(labels), f"the splits beside {self.title}", lambda _: None)

    def _holds_instances(
        self, survey: Survey, names: Names | None, class_file: ClassFile
    ) -> tuple[bool, list[str]]:
        if class_file.masks:
            return class_file.masks == "instances", []
        named = {class_key(name) for name in names.by_key.values()} if names else set()
        # One name in the class file may be that of a class of objects.
        if names and (names.file != class_file.path or len(named - {"background"}) > 1):
            return False, []
        if self.files.folder.name.lower() == "segmentationclass":
            return False, []
        found, reason = survey.holds_instances(self.files.word == "masks")
        kind, other = ("instances", "classes") if found else ("classes", "instances")
        return found, [
            f"the masks hold {kind}, since {reason}. If not, write `masks: {other}` in "
            f"{class_file.path}"
        ]

    def _instances(self, items: list[Item], survey: Survey, class_file: ClassFile) -> Labels:
        table, said = instances.object_table(class_file)
        whole_set, masks = survey.is_binary(), [item.files[0] for item in items]
        binary = {file for file in masks if whole_set or survey.marks(file) in ([255], [65535])}
        what = "masks have one value for all objects, so each connected piece is taken as one"
        warn_of(self.title, what, binary)
        decode = partial(instances.decode_label_image, binary=binary)
        return Labels("instance label images", table, items, decode, said, str(whole_set))


def _classes(
    items: list[Item],
    survey: Survey,
    names: Names | None,
    class_file: ClassFile,
    report: ErrorHandler,
) -> Labels:
    coding, usable = classes.read_coding(survey, names, class_file), []
    for item in items:
        unnamed = [code for code in survey.codes[item.files[0]] if code not in coding.ids]
        if names and unnamed:
            number, colour = unnamed[0]
            value = f"value {number}" if colour is None else f"colour {colour}"
            value += f" (number {number})" if colour and number is not None else ""
            report(UserError(f"{item.files[0]}: its {value} is not in {names.file}"))
        else:
            usable.append(item)
    table, marked = (
        classes.class_table(coding, survey, class_file),
        coding.ids_of(survey.in_objects),
    )
    decode = partial(classes.decode_class_mask, coding=coding, table=table, marked=marked)
    settings = str([sorted(coding.ids.items(), key=str), sorted(marked)])
    return Labels("class masks", table, usable, decode, coding.assumptions, settings)
