"""Finds the datasets at a path, by trying each registered format."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ..utils.errors import UserError
from .builtin import downloads  # noqa: F401  (registers their format)
from .formats import FORMATS, Dataset, Format
from .formats.coco.layout import picture_folder
from .io.folders import datasets_root, entries
from .io.set_folders import is_split_folder, set_folders, split_folders
from .io.splits import split_words


def _existing(name: str) -> Path | None:
    """Look for `name` in the working folder, then under $DETECTRON2_DATASETS."""
    paths = (Path(os.path.expanduser(name)), datasets_root() / name)
    return next((path for path in paths if name and os.path.exists(path)), None)


def absolute_name(name: str) -> str:
    """Return a path or FOLDER@SPLIT in absolute form, or unchanged if it does not exist."""
    folder, at, split = (name, "", "") if _existing(name) else name.rpartition("@")
    if (path := _existing(folder)) is None:
        return name
    # Symbolic links are kept, except in a path with "..", whose meaning depends on them.
    return str(path.resolve() if os.pardir in path.parts else path.absolute()) + at + split


def _found(path: Path, formats: Iterable[Format] = FORMATS) -> dict[str, Dataset]:
    return next(filter(None, (entry.find(path) for entry in formats)))


def _any_labelled(found: dict[str, Dataset]) -> bool:
    return any(dataset.labelled for dataset in found.values())


def datasets_at(name: str, as_target: bool = False) -> dict[str, Dataset]:
    """Return the datasets at a path or FOLDER@SPLIT, each under a name that selects only it.

    With `as_target`, a folder is not searched for the formats that are `labels_only`.
    """
    path = _existing(name)
    if path is None:
        return {name: _named_split(name, as_target)}
    if as_target and path.is_dir():
        found = _found(path, (entry for entry in FORMATS if not entry.labels_only))
    elif not _any_labelled(found := _found(path)):
        found = _labelled_from_above(path) or found
    return {name if len(found) == 1 else f"{name}@{split}": d for split, d in found.items()}


def _labelled_from_above(path: Path) -> dict[str, Dataset]:
    """Return the sets of a split's pictures, such as val2017/, whose labels lie further up."""
    own, *above = set_folders(path)
    for top in above if is_split_folder(own.name) else ():
        with suppress(UserError):
            found = {
                split: dataset
                for split, dataset in _found(top).items()
                if split_words(split) == split_words(own.name)
                and all(Path(os.path.abspath(p)).is_relative_to(own) for p in dataset.pictures())
            }
            if _any_labelled(found):
                return found
    return {}


def _named_split(name: str, as_target: bool) -> Dataset:
    """Resolve FOLDER@SPLIT. A split may also be a subfolder that is a dataset of its own."""
    folder, _, wanted = name.rpartition("@")
    path = _existing(folder)
    if path is None:
        raise UserError(f"{name}: no such folder, file or registered dataset")
    splits = next(filter(None, (entry.splits(path) for entry in FORMATS)))
    if (split := _choose(name, wanted, list(splits))) is not None:
        return splits[split]
    folders = [] if _any_labelled(splits) else [below.name for below in split_folders(path)]
    if split := _choose(name, wanted, folders):
        return dataset_at(str(path / split), as_target)
    raise UserError(f"{name}: {path} holds {', '.join(folders or splits) or 'no named splits'}")


def _choose(name: str, wanted: str, splits: list[str]) -> str | None:
    """The first words of a split's name may be left out, and "val" also means valid or val2017."""
    if wanted in splits:
        return wanted
    matches = {split: set(split.split("_")) for split in splits if split.endswith(f"_{wanted}")}
    for split, words in matches.items():
        # "val" means cityscapes_val, and not its variant foggy_cityscapes_val.
        if all(words <= others for others in matches.values()):
            return split
    alike = list(matches)
    if not alike and wanted.isalpha() and split_words(wanted):
        alike = [split for split in splits if split_words(split) == split_words(wanted)]
    if len(alike) > 1:
        raise UserError(f"{name}: this could be {' or '.join(alike)}; name one of them")
    return alike[0] if alike else None


def dataset_at(name: str, as_target: bool = False) -> Dataset:
    """Return the one dataset at a path or FOLDER@SPLIT."""
    return _only(name, datasets_at(name, as_target))


def labelled_dataset_at(name: str) -> Dataset:
    """Like `dataset_at`, but the dataset must have labels. It may be a folder's only split."""
    found = {key: dataset for key, dataset in datasets_below(name).items() if dataset.labelled}
    if not found:
        raise UserError(
            f"{name}: no labels; expected COCO, YOLO or LabelMe files, or masks named like the "
            "pictures (see docs/data.md)"
        )
    first = next(iter(found))
    below = first != name and not first.startswith(f"{name}@")
    if len(found) == 1 and below and not is_split_folder(Path(first).name):
        raise UserError(f"{name}: no labels of its own; name {first}")
    return _only(name, found)


def _only(name: str, found: dict[str, Dataset]) -> Dataset:
    if len(found) > 1:
        names = [*list(found)[:20], *["..."] * (len(found) > 20)]
        raise UserError(f"{name} holds several datasets; name one of {', '.join(names)}")
    return next(iter(found.values()))


def datasets_below(name: str) -> dict[str, Dataset]:
    """Like `datasets_at`, but split a plain folder into its subfolders if one is labelled."""
    found, path = datasets_at(name), _existing(name)
    if path is None or picture_folder(path) != path or _any_labelled(found):
        return found
    below = {k: v for p in entries(path) if p.is_dir() for k, v in datasets_at(str(p)).items()}
    return below if _any_labelled(below) else found
