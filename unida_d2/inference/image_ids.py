"""Looks up the image ids that pictures have in a COCO file. Scorers match images by id."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ..data.formats.coco.annotations import fields_of, read_json
from ..data.formats.coco.layout import Layout
from ..data.io.folders import FileIndex
from ..utils.errors import UserError

logger = logging.getLogger(__name__)
type ImageIds = dict[Path, str | int]


def ids_from_file(json_file: Path, root: Path, files: Sequence[Path]) -> ImageIds:
    """The ids of `files`, which lie below `root`. `json_file` must list them all."""
    ids = _read_ids(json_file, root, files)
    if unlisted := [file for file in files if file not in ids]:
        raise UserError(f"{json_file}: it does not list {unlisted[0].relative_to(root).as_posix()}")
    if len(set(map(str, ids.values()))) < len(ids):
        raise UserError(f"{json_file}: it gives two of these pictures the same id")
    return ids


def ids_from_own_sets(files: Sequence[Path]) -> ImageIds:
    """The ids of those `files` that the panoptic.json beside their images/ folder lists."""

    @cache
    def set_of(folder: Path) -> Layout | None:
        if folder.name.lower() == "images":
            layout = Layout.in_folder(folder.parent)
            if layout.images == folder and layout.json_file.is_file():
                return layout
        return None if folder == folder.parent else set_of(folder.parent)

    members: dict[Layout, list[Path]] = defaultdict(list)
    for file in files:
        if layout := set_of(file.parent):
            members[layout].append(file)
    ids: ImageIds = {}
    for layout, pictures in members.items():
        try:
            listed = _read_ids(layout.json_file, layout.images, pictures)
        except UserError as problem:  # predictions do not need the labels
            logger.warning("%s; its pictures get their names as image ids", problem)
            continue
        if listed and (unlisted := [file for file in pictures if file not in listed]):
            logger.warning(
                "%s does not list %d of the pictures, such as %s; they get their names as ids",
                layout.json_file,
                len(unlisted),
                unlisted[0].name,
            )
        ids |= listed
    if len(set(map(str, ids.values()))) < len(ids):
        logger.warning(
            "The image ids in %s are not unique, so all pictures get their names as ids; "
            "predict on one set at a time to keep its ids",
            " and ".join(str(layout.json_file) for layout in members),
        )
        return {}
    return ids


def _read_ids(json_file: Path, root: Path, files: Sequence[Path]) -> ImageIds:
    index = FileIndex(root, [file.relative_to(root).as_posix() for file in files])
    wanted = set(files)
    with fields_of(json_file):
        images = read_json(json_file).get("images") or ()
        pairs = ((Path(index.find(i["file_name"])), i["id"]) for i in images if "id" in i)
        return {file: id_ for file, id_ in pairs if file in wanted}
