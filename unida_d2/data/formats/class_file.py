"""The optional file classes.yaml, which says what a set's label files leave open."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ...structures import Category, Classes
from ...utils.errors import UserError, as_user_error
from ..io.folders import inside
from ..io.set_folders import set_folders
from ..io.text_files import read_yaml, text_list, text_table

NAME = "classes.yaml"
BACKGROUND = "background"
VOID, NOTHING = -1, -2  # in place of a category id: pixels to ignore, and those without a label
_LISTS = ("things", "stuff", "ignore")
_MASK_KINDS = ("classes", "instances")
_LABELME_VOID, _LABELME_BACKGROUND = "__ignore__", "_background_"  # its converters keep them


def class_key(name: str) -> str:
    return Category(0, name, False, ()).key


@dataclass(frozen=True)
class ClassTable:
    classes: Classes
    categories: dict[int, Category]  # by a label's category id, or by `NOTHING`
    void: frozenset[int]  # `VOID`, and the ids of ignored classes
    assumptions: list[str]


@dataclass(frozen=True)
class ClassFile:
    path: Path  # it need not exist
    names: dict[str, str] = field(default_factory=dict)  # by number or colour, as written
    things: list[str] | None = None
    stuff: list[str] | None = None
    ignore: list[str] | None = None
    masks: str | None = None

    @classmethod
    def of(cls, folder: Path) -> ClassFile:
        """Read the nearest class file in `folder` or above it in the same set, if there is one."""
        folders = set_folders(folder)
        paths = [inside(top, name) for top in folders for name in (NAME, "classes.yml")]
        for path in filter(Path.is_file, paths):
            content = read_yaml(path)
            if "train" not in content and "nc" not in content:  # else it is YOLO's
                with as_user_error(path, ValueError):
                    return cls._parse(path, content)
        return cls(folders[-1] / NAME)  # where all splits would find it

    @classmethod
    def _parse(cls, path: Path, content: dict[str, Any]) -> ClassFile:
        keys = ("names", *_LISTS, "masks")
        if unknown := content.keys() - set(keys):
            raise ValueError(f"unknown key {min(unknown)}; the keys are {', '.join(keys)}")
        if content.get("masks") not in (None, *_MASK_KINDS):
            raise ValueError(f"masks must be {' or '.join(_MASK_KINDS)}")
        lists: dict[str, Any] = {}
        listed: dict[str, str] = {}
        for key in (key for key in _LISTS if key in content):
            value = content[key]
            lists[key] = text_list(value.split(",") if isinstance(value, str) else value, key)
            for name in lists[key]:
                if (first := listed.setdefault(class_key(name), key)) != key:
                    raise ValueError(f"{name} is under both {first} and {key}")
        names = text_table(content.get("names", []), "names")
        return cls(path, names, masks=content.get("masks"), **lists)

    def lists(self, key: str, name: str) -> bool:
        """Whether the class `name` is in the list `key`."""
        return class_key(name) in map(class_key, getattr(self, key) or ())

    def kind_of(self, name: str) -> bool | None:
        """Whether a class is a thing, or None if the file does not say.

        If the file lists only things or only stuff, the remaining classes are of the other kind.
        """
        if self.lists("things", name) or self.lists("stuff", name):
            return self.lists("things", name)
        return None if (self.things is None) == (self.stuff is None) else self.things is None

    def with_kinds(self, classes: Classes) -> Classes:
        """Return `classes` with the kinds that this file gives them."""
        self._check_names(classes.names)
        kinds = map(self.kind_of, classes.names)
        return Classes(
            c if kind is None else replace(c, isthing=kind)
            for c, kind in zip(classes, kinds, strict=True)
        )

    def table(self, rows: Iterable[Mapping[str, Any]], things: bool = True) -> ClassTable:
        """Make a set's table from COCO categories. Without "isthing", a class is as `things` says.

        Categories of one name are one class. Pixels without a label are a class of their own only
        if this file lists "background" as stuff.
        """
        rows = [{**row, "name": str(row.get("name") or row["id"]).strip()} for row in rows]
        self._check_names([row["name"] for row in rows])
        void = {
            row["id"]
            for row in rows
            if row["name"] == _LABELME_VOID or self.lists("ignore", row["name"])
        }
        nothing = [row["id"] for row in rows if row["name"] == _LABELME_BACKGROUND]
        nothing = [id_ for id_ in (*nothing, NOTHING) if id_ not in void]
        rows = [row for row in rows if row["id"] not in (*void, *nothing)]
        if self.lists("ignore", BACKGROUND):
            void.update(nothing)
        by_key = {class_key(row["name"]): row for row in reversed(rows)}
        if self.lists("stuff", BACKGROUND) and BACKGROUND not in by_key:
            ids = {row["id"] for row in rows} | void
            id_ = max(ids) + 1 if 0 in ids else 0
            by_key[BACKGROUND] = {"id": id_, "name": BACKGROUND}
        kept = sorted(by_key.values(), key=lambda row: row["id"])
        given = Classes.from_coco({"isthing": things, **row} for row in kept)
        classes = replace(self, ignore=None).with_kinds(given)
        of_key = {c.key: c for c in classes}
        categories = {row["id"]: of_key[class_key(row["name"])] for row in rows}
        if BACKGROUND in of_key and not of_key[BACKGROUND].isthing:
            categories |= dict.fromkeys(nothing, of_key[BACKGROUND])
        open_ = [r["name"] for r in kept if "isthing" not in r and self.kind_of(r["name"]) is None]
        kind, other = ("things", "stuff") if things else ("stuff", "things")
        said = f"these are {kind}: {', '.join(open_)}. "
        said += f"For {other}, write `{other}: [...]` in {self.path}"
        return ClassTable(classes, categories, frozenset({VOID, *void}), [said] * bool(open_))

    def _check_names(self, names: list[str]) -> None:
        known = {BACKGROUND, *map(class_key, names)}
        for key in _LISTS:
            for name in getattr(self, key) or ():
                if class_key(name) not in known:
                    raise UserError(
                        f"{self.path}: {key} lists {name}, but the classes are {', '.join(names)}"
                    )
