"""Recognises label images among the pictures of a folder.

A name such as masks/ or x_mask.png makes a file a candidate, and the pixels of a few candidates
decide. A folder of photographs that is called masks/ is therefore kept. Candidates are left out
without a warning only if they look like labels and share their stems with pictures.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path

import numpy as np

from ...utils.errors import UserError
from ...utils.files import stamp
from ...utils.sequences import spread
from .decoding import open_pages

_WORDS = (
    r"masks?|labels?|lbls?|anns?|annots?|annotations?|gts?|gt(?:fine|coarse)|ground[ _-]?truths?"
    r"|truth|panoptic|semantics?|instances?|segs?|segm|semseg|segmentations?|trimaps?"
)
_FOLDER = re.compile(rf"(?<![a-z])(?:{_WORDS})(?![a-z])|segmentation(?:class|object)|annot$")
_PICTURE_FOLDER = re.compile(r"(?:jpeg)?images?|imgs?|pictures|photos|frames|rgb|leftimg8bit")
_DERIVED = r"flows|cp_output|cp_outlines|cellprob"  # Cellpose's by-products
_ENDING = re.compile(
    rf"(?:^|[ _.-])((?:cp_|gt_)?(?:{_WORDS})|{_DERIVED}|gt(?:fine|coarse)?_[a-z]+"
    r"|(?:label|instance)(?:train)?ids|label_viz)(?:[ _-]?\d+)?$"
)
_BEGINNING = re.compile(rf"({_WORDS})(?:[ _-]|(?=\d))")
# Drawings of labels over their pictures, and by-products. Their pixels look like a photograph's.
_DRAWING = re.compile(rf"segmentation(?:class|object)visualization|label_viz|{_DERIVED}")
_PICTURE_WORD = re.compile(
    r"[ _-](?:img|image|rgb|rgb_anon|leftimg8bit|sat)$|^(?:img|image)[ _-]?(?![a-z])"
)
_ID_MAPS = re.compile(r"(.*/)?panoptic[^/]*(?=\.json$)", re.IGNORECASE)
_JPEG = (".jpg", ".jpeg")
_SAMPLED_FILES, _SAMPLED_FOLDERS = 5, 32


class Finding(Enum):
    """What some picture files were taken for: the message, its level, and what becomes of them."""

    OUTPUT = "files are outputs of unida-d2 and are left out, such as {}", logging.INFO, True
    LABEL = "files are label images and are left out, such as {}", logging.INFO, True
    LIKELY_LABEL = (
        "files are probably label images and are left out, such as {}; "
        "if they are pictures, rename them or name their folder directly",
        logging.WARNING,
        True,
    )
    LABEL_NAME = (
        "files are named like labels but look like pictures, so they are used, such as {}; "
        "if they are labels, move them out of this folder",
        logging.WARNING,
        False,
    )
    LABEL_PIXELS = (
        "files look like label images but are used as pictures, such as {}; "
        "if they are labels, move them out of this folder",
        logging.WARNING,
        False,
    )

    def __init__(self, text: str, level: int, left_out: bool) -> None:
        self.text, self.level, self.left_out = text, level, left_out


class _Look(Enum):
    LABEL = auto()  # regions of one value with sharp edges
    FLAT = auto()  # mostly such regions, as in a mask that was saved as JPEG or resized smoothly
    PICTURE = auto()
    UNREADABLE = auto()


def find_labels(folder: Path, pictures: list[str], others: list[str]) -> dict[Finding, list[str]]:
    """The `pictures` that are or may be labels. `others` are the folder's remaining files."""
    found: dict[Finding, list[str]] = defaultdict(list)
    id_maps = tuple(f"{match[0].lower()}/" for match in map(_ID_MAPS.match, others) if match)
    # By the label word in the folder's name and in the file's. A file maps to its picture's stem.
    candidates: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    plain: dict[str, list[str]] = defaultdict(list)
    for name in pictures:
        parent, _, file = name.lower().rpartition("/")
        stem, file_word = split_stem(file.rpartition(".")[0])
        if f"{parent}/".startswith(id_maps):
            found[Finding.LABEL].append(name)
        elif (folder_word := label_folder(parent)) or file_word:
            candidates[folder_word, file_word][name] = stem
        else:
            plain[stem].append(name)

    for (folder_word, file_word), stems in candidates.items():
        for names, look, unanimous in _group_by_look(folder, list(stems)):
            paired = 2 * sum(stems[name] in plain for name in names) > len(names)
            drawing = is_drawing(folder_word) or is_drawing(file_word)
            if look is _Look.LABEL and not (plain or folder_word):  # the folder holds nothing else
                found[Finding.LABEL_PIXELS] += names
            elif paired and (drawing or (look is _Look.LABEL and unanimous)):
                found[Finding.LABEL] += names
            elif look is _Look.LABEL or (paired and look is not _Look.PICTURE):
                found[Finding.LIKELY_LABEL] += names
            elif paired or folder_word or look is _Look.FLAT:
                found[Finding.LABEL_NAME] += names
    found[Finding.LABEL_PIXELS] += _unnamed_labels(folder, plain)
    return found


def is_picture_folder(name: str) -> bool:
    return bool(_PICTURE_FOLDER.fullmatch(name.lower()))


def is_label_folder(name: str) -> bool:
    """Whether a folder's name is nothing but a word for labels. `label_folder` is more lenient."""
    return bool(_FOLDER.fullmatch(name.lower().removeprefix("gt_")))


def is_drawing(word: str) -> bool:
    """Whether a folder's name, or the word from `split_stem`, marks a by-product of labels."""
    return bool(_DRAWING.fullmatch(word))


@lru_cache(maxsize=256)
def label_folder(parent: str) -> str:
    """The innermost folder name that suggests labels, unless one such as images/ is below it."""
    for part in reversed(parent.split("/")):
        if is_picture_folder(part):
            break
        if _FOLDER.search(part):
            return part
    return ""


def split_stem(stem: str) -> tuple[str, str]:
    """The stem that a picture and its label share, and the word that marks the label, if any."""
    # The number in mask_1 is the picture's. In x_mask_1 it tells the masks of x apart.
    if (match := _ENDING.search(stem)) and (match.start() or not stem[-1].isdigit()):
        return _PICTURE_WORD.sub("", stem[: match.start()]), match[1]
    if match := _BEGINNING.match(stem):
        return stem[match.end() :], match[1]
    return _PICTURE_WORD.sub("", stem), ""


def _unnamed_labels(folder: Path, by_stem: dict[str, list[str]]) -> list[str]:
    """Files that look like labels, have no such name, and share their stem with a photograph."""
    groups: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for names in by_stem.values():
        for index, name in enumerate(names if len(names) > 1 else ()):
            if not name.lower().endswith(_JPEG):
                groups[name.rpartition("/")[0], name.rpartition(".")[2]][name] = names[index - 1]
    found: list[str] = []
    for partners in spread(list(groups.values()), 2 * _SAMPLED_FILES):
        name, partner = next(iter(partners.items()))
        if _look(folder, name) is _Look.LABEL and _look(folder, partner) is _Look.PICTURE:
            found += partners
    return found


def _group_by_look(folder: Path, names: list[str]) -> Iterator[tuple[list[str], _Look, bool]]:
    """Groups of files, each with the commonest look in a sample and whether all agreed."""
    by_parent: dict[str, list[str]] = defaultdict(list)
    for name in names:
        by_parent[name.rpartition("/")[0]].append(name)
    groups = list(by_parent.values())
    each = -(-_SAMPLED_FILES // len(groups))
    sample = [name for group in spread(groups, _SAMPLED_FOLDERS) for name in spread(group, each)]
    looks = [_look(folder, name) for name in sample]
    looks = [look for look in looks if look is not _Look.UNREADABLE] or looks
    unanimous = len(set(looks)) == 1
    if unanimous or len(groups) == 1:
        yield names, max(reversed(_Look), key=looks.count), unanimous
    else:
        for half in (groups[: len(groups) // 2], groups[len(groups) // 2 :]):
            yield from _group_by_look(folder, [name for group in half for name in group])


def _look(folder: Path, name: str) -> _Look:
    path = os.path.join(folder, name)
    return _cached_look(path, stamp(path))


@lru_cache(maxsize=4096)
def _cached_look(path: str, _stamp: str) -> _Look:
    try:
        with open_pages(path) as pages:
            picture = pages.read(0)
    except UserError:
        return _Look.UNREADABLE
    rows = picture[:: len(picture) // 256 + 1] @ np.array([1, 256, 65536])
    edges = rows[:, 1:] != rows[:, :-1]
    # In a photograph, a change of value is usually followed at once by another.
    sharp = (edges[:, 1:] & edges[:, :-1]).sum() <= 0.25 * edges.sum()
    density = edges.sum() / max(edges.size, 1)
    exact = not path.lower().endswith(_JPEG)  # JPEG smooths dark photographs into flat regions
    if exact and ((sharp and density <= 0.3) or len(np.unique(rows)) <= 2):
        return _Look.LABEL
    return _Look.FLAT if density <= 0.5 else _Look.PICTURE
