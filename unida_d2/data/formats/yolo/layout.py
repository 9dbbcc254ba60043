"""Locates the YAML file, the pictures and the label files of a YOLO set, as Ultralytics does."""

import os
from contextlib import suppress
from pathlib import Path

from ....utils.errors import UserError, as_user_error
from ...io.folders import entries, files_below, inside
from ...io.images import is_picture, pictures_below
from ...io.text_files import read_lines, read_yaml, text_list

SPLITS = ("train", "val", "valid", "test")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml") and path.is_file()


def yaml_files(folder: Path) -> list[Path]:
    """Return the YAML files in `folder` that describe a YOLO set. A damaged data.yaml counts."""
    files = list(filter(is_yaml, entries(folder)))
    if usual := [file for file in files if file.stem.lower() in ("data", "dataset")]:
        try:
            if _is_yolo(usual[0]):
                return usual[:1]
        except UserError:
            return usual[:1]
    found = []
    for file in files:
        with suppress(UserError):
            found += [file] * _is_yolo(file)
    return found


def _is_yolo(file: Path) -> bool:
    keys = read_yaml(file).keys()
    return ("nc" in keys and "names" in keys) or bool(keys & {"names", "nc"} and keys & set(SPLITS))


def split_places(yaml_file: Path) -> dict[str, list[str]]:
    """Return the folders and lists of each split, as they are written."""
    content = read_yaml(yaml_file)
    with as_user_error(yaml_file, ValueError):
        return {key: text_list(content[key], key) for key in SPLITS if content.get(key)}


def resolve(yaml_file: Path, written: str) -> Path | None:
    """Find a split's folder or list. The set may have been moved since the YAML was written."""
    here, written = yaml_file.parent, written.replace("\\", "/")
    root = str(read_yaml(yaml_file).get("path", "")).replace("\\", "/")
    # What lies beside the YAML comes first: a copy of a set must not read the original.
    tails = ["/".join(written.split("/")[start:]) for start in range(written.count("/") + 1)]
    tails = [tail for tail in tails if tail and not tail.startswith(("/", "../"))]
    local = [] if os.path.isabs(root) else [here / root / tail for tail in tails[:1]]
    places = [*local, *(inside(here, tail) for tail in tails[:1])]
    places += [here / root / written, here / written]
    if os.path.isabs(written) or ":" in written:  # keep two names at least, as in train/images
        places[len(local) + 1 : len(local) + 1] = [inside(here, t) for t in tails if "/" in t]
    return next((Path(os.path.abspath(p)) for p in places if os.path.exists(p)), None)


def pictures_at(place: Path, root: Path) -> list[str]:
    """Return the pictures of a folder, or those that a text file lists."""
    if place.is_dir():
        return [os.path.join(place, name) for name in pictures_below(place)]
    if is_picture(place.name):
        return [str(place)]
    return [_listed(place, line, root) for _, line in read_lines(place)]


def _listed(list_file: Path, line: str, root: Path) -> str:
    """A line may be relative to the list or the set, or start with folders of another machine."""
    parts = line.replace("\\", "/").split("/")
    tails = ["/".join(parts[start:]) for start in range(max(1, len(parts) - 1))]
    options = [os.path.join(top, tail) for tail in tails for top in (list_file.parent, root)]
    options.sort(key=lambda option: not option.startswith(str(root)))
    return os.path.abspath(next(filter(os.path.isfile, options), options[0]))


def labels_folder(pictures: Path) -> Path:
    """Return `pictures` with its last "images" changed to "labels", if that exists."""
    names = [part.lower() for part in pictures.parts]
    if "images" in names:
        place = len(names) - 1 - names[::-1].index("images")
        labels = inside(Path(*pictures.parts[:place]), "labels").joinpath(
            *pictures.parts[place + 1 :]
        )
        if labels.is_dir():
            return labels
    return pictures


def has_label_files(pictures: Path) -> bool:
    """Whether a folder of pictures has text files of the same names in its `labels_folder`."""
    labels = labels_folder(pictures)
    if labels == pictures:
        return False
    stems = {name[:-4] for name in files_below(labels) if name.lower().endswith(".txt")}
    return bool(stems) and any(os.path.splitext(n)[0] in stems for n in files_below(pictures))
