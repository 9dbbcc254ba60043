"""Finds the datasets at a path, by trying each registered format."""

import os
from pathlib import Path

from ..utils.errors import UserError
from .builtin import downloads  # noqa: F401  (registers their format)
from .formats import FORMATS, Dataset
from .formats.coco.layout import picture_folder
from .io.folders import datasets_root, entries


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


def datasets_at(name: str) -> dict[str, Dataset]:
    """Return the datasets at a path or FOLDER@SPLIT, each under a name that selects only it."""
    path = _existing(name)
    if path is None:
        return {name: _named_split(name)}
    found = next(filter(None, (entry.find(path) for entry in FORMATS)))
    return {name if len(found) == 1 else f"{name}@{split}": d for split, d in found.items()}


def _named_split(name: str) -> Dataset:
    """Resolve FOLDER@SPLIT. The first words of the split's name may be left out."""
    folder, _, wanted = name.rpartition("@")
    path = _existing(folder)
    if path is None:
        raise UserError(f"{name}: no such folder, file or registered dataset")
    splits = next(filter(None, (entry.splits(path) for entry in FORMATS)))
    if wanted in splits:
        return splits[wanted]
    matches = {split: set(split.split("_")) for split in splits if split.endswith(f"_{wanted}")}
    for split, words in matches.items():
        # "val" means cityscapes_val, and not its variant foggy_cityscapes_val.
        if all(words <= others for others in matches.values()):
            return splits[split]
    if matches:
        raise UserError(f"{name}: this could be {' or '.join(matches)}; name one of them")
    raise UserError(f"{name}: {path} holds {', '.join(splits) or 'no named splits'}")


def dataset_at(name: str) -> Dataset:
    """Return the one dataset at a path or FOLDER@SPLIT."""
    found = datasets_at(name)
    if len(found) > 1:
        raise UserError(f"{name} holds several datasets; name one of {', '.join(found)}")
    return next(iter(found.values()))


def datasets_below(name: str) -> dict[str, Dataset]:
    """Like `datasets_at`, but split a plain folder into its subfolders if one is labelled."""
    found, path = datasets_at(name), _existing(name)
    if path is None or picture_folder(path) != path or any(d.labelled for d in found.values()):
        return found
    below = {k: v for p in entries(path) if p.is_dir() for k, v in datasets_at(str(p)).items()}
    return below if any(dataset.labelled for dataset in below.values()) else found
