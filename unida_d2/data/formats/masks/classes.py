"""Decodes masks whose values are classes, with Pascal VOC's object masks if there are any."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ....utils.errors import UserError
from ...io.id_maps import Runs
from ..cache import Decoded
from ..class_file import BACKGROUND, NOTHING, VOID, ClassFile, ClassTable, class_key
from ..tool_dataset import Item
from .names import Key, Names
from .pixels import VOC_VOID, Code, pieces, read_mask, read_objects
from .survey import Survey

MAX_CLASSES = 1000  # without a table of names
_VOID_NAMES = ("void", "ignore", "ignored", "unlabeled", "unlabelled")
_VOC_VOID_COLOUR, _BLACK = "224,224,192", "0,0,0"
_SHADE = 32  # classes that are shades of grey, such as 0, 128 and 255, start above this
_VOC_STEM = re.compile(r"20(0[7-9]|1[0-2])_\d{6}")
_VOC_NAMES = (
    "background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse "
    "motorbike person pottedplant sheep sofa train tvmonitor"
)
_SHIFT = 32  # a decoded value is category id << _SHIFT | instance


@dataclass(frozen=True)
class Coding:
    """The category id of each code in a set's masks, and the categories' names."""

    ids: dict[Code, int]  # the id may be `VOID` or `NOTHING`
    rows: dict[int, dict[str, object]]  # COCO categories, by id
    assumptions: list[str]

    def ids_of(self, codes: Iterable[Code]) -> set[int]:
        return {self.ids[code] for code in codes if code in self.ids}


def read_coding(survey: Survey, names: Names | None, class_file: ClassFile) -> Coding:
    """Work out what each value of the set means. A value that `names` lack gets no id."""
    codes, said = survey.first_files(), []
    given = dict(names.by_key) if names else {}
    by_colour = any(isinstance(key, str) for key in given)
    if not given:
        by_colour = any(number is None for number, _ in codes)
    keys = {code: _key(code, given, by_colour) for code in codes}
    numbers = {key for key in keys.values() if isinstance(key, int) and key > 0}
    others = numbers - {VOC_VOID}
    void: set[Key] = {key for key in keys.values() if isinstance(key, int) and key < 0}
    void.add(_VOC_VOID_COLOUR)
    if not others and len(given) == 2 and VOC_VOID not in given:  # 0 and 255, and two names
        keys = {code: list(given)[1] if key == VOC_VOID else key for code, key in keys.items()}
    elif others == {1} and VOC_VOID not in given and not _share_a_mask(survey, {1, VOC_VOID}):
        keys = {code: 1 if key == VOC_VOID else key for code, key in keys.items()}  # 0/1 and 0/255
    elif given or (others and min(others) < _SHADE):
        void.add(VOC_VOID)
    if not given:
        given, origin = _default_names(set(keys.values()) - void, survey)
        said.append(f"{origin}. Names go under `names:` in {class_file.path}")
    if 0 in keys.values() or _BLACK in keys.values():
        zero = _BLACK if by_colour else 0
        if zero not in given and BACKGROUND not in map(class_key, given.values()):
            given = {zero: BACKGROUND, **given}
    void -= given.keys()
    void |= {key for key, name in given.items() if class_key(name) in _VOID_NAMES}
    if ignored := sorted(map(str, void & set(keys.values()))):
        said.append(f"pixels of {' and '.join(ignored)} are neither learnt nor scored")
    ids = {key: n if by_colour else int(key) for n, key in enumerate(given) if key not in void}
    rows: dict[int, dict[str, object]] = {
        id_: {"id": id_, "name": given[key], "color": _colour(key)} for key, id_ in ids.items()
    }
    ids |= dict.fromkeys(void, VOID)
    return Coding({c: ids[key] for c, key in keys.items() if key in ids}, rows, said)


def _share_a_mask(survey: Survey, marks: set[int]) -> bool:
    return any(marks <= set(survey.marks(file)) for file in survey.codes)


def _key(code: Code, given: dict[Key, str], by_colour: bool) -> Key:
    """Return what a value is looked up by in the table of names."""
    number, colour = code
    if number is None or (by_colour and colour):
        return str(colour)
    if not by_colour:
        return number
    # A grey file, and a table of colours: the value is a shade, or else the number of a row.
    shades = [key for key in given if key == f"{number},{number},{number}" and number]
    if not given or shades:
        return f"{number},{number},{number}"
    return list(given)[number] if 0 <= number < len(given) else number


def _colour(key: Key) -> list[str] | None:
    return key.split(",") if isinstance(key, str) else None


def _default_names(keys: Collection[Key], survey: Survey) -> tuple[dict[Key, str], str]:
    marks = sorted((key for key in keys if key not in (0, _BLACK)), key=lambda k: str(k).zfill(20))
    voc = _VOC_NAMES.split()
    stems = (os.path.splitext(os.path.basename(file))[0] for file in survey.codes)
    if set(marks) <= set(range(len(voc))) and all(map(_VOC_STEM.fullmatch, stems)):
        return dict(enumerate(voc)), "the classes are those of Pascal VOC"
    if len(marks) > MAX_CLASSES:
        raise UserError(
            f"{next(iter(survey.codes))}: these masks have more than {MAX_CLASSES} values, too "
            "many for classes; if they are objects, write `masks: instances` in classes.yaml"
        )
    if len(marks) == 1 and marks[0] in (1, 255):
        return {marks[0]: "foreground"}, f"0 is the background, and {marks[0]} is called foreground"
    names = {key: f"class_{key}".replace(",", "_") for key in marks}
    return names, "0 or black is the background, and the classes are called by their values"


def class_table(coding: Coding, survey: Survey, class_file: ClassFile) -> ClassTable:
    """Classes are stuff. With object masks they are things, except those that no object has.

    The background is a class only beside other stuff. Among things alone it stays hidden.
    """
    stuff_ids = coding.ids_of(survey.beside_objects) - coding.ids_of(survey.in_objects)
    backgrounds = [i for i, row in coding.rows.items() if class_key(str(row["name"])) == BACKGROUND]
    rows = [
        row | ({"isthing": id_ not in stuff_ids} if survey.beside_objects else {})
        for id_, row in coding.rows.items()
        if id_ not in backgrounds
    ]
    table = class_file.table(rows, things=False)
    if backgrounds and table.classes.background is None and NOTHING not in table.void:
        stuff = [c.name for c in table.classes if not c.isthing]
        stated = replace(class_file, things=table.classes.things.names, stuff=[*stuff, BACKGROUND])
        rows += [coding.rows[id_] | {"name": BACKGROUND} for id_ in backgrounds]
        return replace(stated.table(rows), assumptions=table.assumptions)
    hidden = table.void | set(backgrounds) if NOTHING in table.void else table.void
    return replace(table, void=hidden)


def decode_class_mask(item: Item, coding: Coding, table: ClassTable, marked: set[int]) -> Decoded:
    """The item's object mask tells apart things of the `marked` classes. Others are pieces."""
    mask = read_mask(item.files[0])
    runs = Runs(mask.values)
    ids = [coding.ids[mask.code(value)] for value in runs.values]
    ids = [table.categories[id_].id if id_ in table.categories else id_ for id_ in ids]
    things = {id_ for id_ in ids if id_ in table.categories and table.categories[id_].isthing}
    if not things:
        by_value = dict(zip(runs.values, ids, strict=True))
        return mask.values, lambda value: (by_value[value], False)
    classes = runs.paint(np.array(ids, np.int64))
    values = classes << _SHIFT
    objects = read_objects(item.files[1], classes.shape) if len(item.files) > 1 else None
    for id_ in things:
        area = classes == id_
        own = pieces(area)[1] if objects is None or id_ not in marked else objects
        values[area] += own[area]
    return values, lambda value: (value >> _SHIFT, value % (1 << _SHIFT) > 0)
