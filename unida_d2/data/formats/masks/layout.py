"""Pairs pictures with their mask files, by the names of files and folders."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ....utils.names import normalize_name
from ....utils.sequences import spread
from ...io.folders import entries, files_below, inside
from ...io.images import is_picture
from ...io.label_files import is_drawing, label_folder, split_stem
from ...io.splits import split_words
from ...io.text_files import read_lines

_PICTURE_FOLDER = re.compile(r"(?<![a-z])((jpe?g|png)?(images?|imgs?)|pictures|photos|frames|rgb)$")
_MASK_ENDING = re.compile(r"_masks?\.\w+$", re.IGNORECASE)
_SAMPLED_FOLDERS = 5


@dataclass(frozen=True)
class MaskFiles:
    """A split's files, as full paths."""

    folder: Path  # that has the masks
    masks: dict[str, list[str]]  # by picture; more than one is an error unless `per_object`
    unlabelled: list[str] = field(default_factory=list)  # pictures without a mask
    unused: list[str] = field(default_factory=list)  # masks without a picture
    word: str = ""  # that marks the masks in their files' names, as in x_masks.tif
    objects: dict[str, list[str]] = field(default_factory=dict)  # VOC's object masks, by picture
    per_object: bool = False  # whether each mask is one object

    @property
    def pictures(self) -> list[str]:
        return sorted([*self.masks, *self.unlabelled])

    @property
    def kind(self) -> tuple[str, str, bool]:
        """What the splits of one set have in common: train_masks/ and val_masks/ do."""
        words = re.split(r"[ _-]", "" if self.word else self.folder.name.lower())
        return " ".join(w for w in words if not split_words(w)), self.word, self.per_object

    def label_of(self, picture: str) -> tuple[str, ...]:
        """Return a picture's mask, and its object mask if it has one."""
        return self.masks[picture][0], *self.objects.get(picture, [])[:1]

    def only(self, pictures: Iterable[str]) -> "MaskFiles":
        kept = set(pictures)
        masks = {picture: files for picture, files in self.masks.items() if picture in kept}
        return replace(self, masks=masks, unlabelled=sorted(kept - masks.keys()), unused=[])


def find_masks(root: Path) -> dict[str, MaskFiles]:
    """Return the sets of masks in the folder `root`, by the names of their splits."""
    root = Path(os.path.abspath(root))
    below = entries(root)
    folders = [path for path in below if not is_picture(path.name) and path.is_dir()]
    files = [path.name for path in below if is_picture(path.name)]
    return _voc(root) or _apart(root, folders, files) or _mixed(root, files) or _per_object(folders)


def _pictures_in(folder: Path) -> list[str]:
    return list(filter(is_picture, files_below(folder)))


def _keys(name: str) -> tuple[str, str]:
    """Return a file's path without its suffix, and also without words such as _img and _mask."""
    parent, _, file = normalize_name(name).rpartition("/")
    stem = file.rpartition(".")[0]
    return f"{parent}/{stem}", f"{parent}/{split_stem(stem)[0]}"


def _word(name: str) -> str:
    return split_stem(name.lower().rpartition("/")[2].rpartition(".")[0])[1]


def _without_ending(name: str) -> str:
    """Return the first of `_keys` of the picture x, given that of its mask x_masks."""
    return _keys(name)[0].removesuffix(_word(name)).removesuffix("_")


def _pair(pictures: Path, names: list[str], masks: Path, mask_names: list[str]) -> MaskFiles:
    exact, loose = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for name in names:
        path, (whole, bare) = os.path.join(pictures, name), _keys(name)
        for key in (whole, f"{whole}{os.path.splitext(name)[1].lower()}"):  # x.jpg has x.jpg.png
            exact[key].append(path)
        loose[bare].append(path)
    found, unused = defaultdict[str, list[str]](list), []
    for name in mask_names:
        path, (whole, bare) = os.path.join(masks, name), _keys(name)
        fitting = exact.get(whole) or exact.get(_without_ending(name)) or loose.get(bare, [])
        for picture in fitting:
            found[picture].append(path)
        unused += [path] * (not fitting)
    paths = [os.path.join(pictures, name) for name in names]
    word = _word(mask_names[0]) if mask_names else ""
    paired = {path: found[path] for path in paths if path in found}
    return MaskFiles(masks, paired, [path for path in paths if path not in found], unused, word)


def _voc(root: Path) -> dict[str, MaskFiles]:
    classes, objects = (inside(root, f"Segmentation{kind}") for kind in ("Class", "Object"))
    pictures = next(filter(Path.is_dir, (inside(root, n) for n in ("JPEGImages", "images"))), None)
    if pictures is None or not classes.is_dir():
        return {}
    names = _pictures_in(pictures)
    every = _pair(pictures, names, classes, _pictures_in(classes))
    every = replace(every, objects=_pair(pictures, names, objects, _pictures_in(objects)).masks)
    by_stem = {_keys(name)[0].lstrip("/"): os.path.join(pictures, name) for name in names}
    splits = {}
    for file in entries(inside(root, "ImageSets/Segmentation")):
        if file.suffix.lower() == ".txt" and (stems := [line for _, line in read_lines(file)]):
            # A listed picture that is missing keeps a name, so that reading it reports that.
            listed = [
                by_stem.get(key) or by_stem.get(os.path.splitext(key)[0]) or f"{pictures / s}.jpg"
                for s, key in zip(stems, map(normalize_name, stems), strict=True)
            ]
            splits[file.stem] = every.only(listed)
    return splits or ({"": every} if every.masks else {})


def _apart(root: Path, folders: list[Path], files: list[str]) -> dict[str, MaskFiles]:
    """Pictures and masks are in folders of their own, such as images/ and masks/."""
    of_masks = [f for f in folders if _holds_masks(f.name.lower())]
    if not of_masks:
        return {}
    of_pictures = [f for f in folders if _PICTURE_FOLDER.search(f.name.lower())]
    found = {}
    for masks in of_masks:
        mask_names = [name for name in _pictures_in(masks) if not is_drawing(_word(name))]
        same_split = [f for f in of_pictures if split_words(f.name) == split_words(masks.name)]
        options = [(f, _pictures_in(f)) for f in same_split] or [(root, files)]
        for pictures, names in options:
            paired = _pair(pictures, names, masks, mask_names)
            if not paired.masks:
                continue
            prefix = [masks.name] * (len(of_masks) > 1) + [pictures.name] * (len(options) > 1)
            tops = sorted({name.partition("/")[0] for name in names})
            if all(split_words(top) and (pictures / top).is_dir() for top in tops):
                for top in tops:
                    own = [os.path.join(pictures, n) for n in names if n.startswith(f"{top}/")]
                    found["_".join([*prefix, top])] = paired.only(own)
            else:
                found["_".join(prefix)] = paired
    return found


def _holds_masks(name: str) -> bool:
    other = "panoptic" in name or is_drawing(name) or _PICTURE_FOLDER.search(name)
    return bool(label_folder(name)) and not other


def _mixed(root: Path, files: list[str]) -> dict[str, MaskFiles]:
    """Pictures and masks share a folder, as x.jpg and x_mask.png do."""
    words = {name: _word(name) for name in files}
    # A picture may have such a word too: seg_1.png has the mask seg_1_masks.png.
    masked = {_without_ending(name) for name in files if _MASK_ENDING.search(name)}
    by_word = defaultdict[str, list[str]](list)
    for name, word in words.items():
        by_word["" if word and _keys(name)[0] in masked else word].append(name)
    pictures = by_word.pop("", [])
    # Cellpose's predictions are x_cp_masks.png, beside the labels x_masks.png.
    kinds = [w for w in by_word if not (is_drawing(w) or w.startswith("cp_") or "panoptic" in w)]
    sets = {word: _pair(root, pictures, root, by_word[word]) for word in kinds}
    return {word: found for word, found in sets.items() if found.masks}


def _per_object(folders: list[Path]) -> dict[str, MaskFiles]:
    """Each picture has a folder with images/, and with masks/ that has one file for each object."""

    def files(folder: Path, name: str) -> list[str]:
        place = inside(folder, name)
        return [os.path.join(place, file) for file in _pictures_in(place)]

    def fits(folder: Path) -> bool:
        pictures, masks = files(folder, "images"), files(folder, "masks")
        keys = [_keys(os.path.basename(file))[0] for file in (*pictures, *masks)]
        return len(pictures) == 1 and bool(masks) and keys[1:] != keys[:1]

    sample = spread([f for f in folders if not split_words(f.name)], _SAMPLED_FOLDERS)
    if 2 * sum(map(fits, sample)) <= len(sample):
        return {}
    masks, unlabelled = {}, []
    for folder in folders:
        pictures = files(folder, "images")
        if len(pictures) == 1 and inside(folder, "masks").is_dir():
            masks[pictures[0]] = files(folder, "masks")
        else:
            unlabelled += pictures
    return {"": MaskFiles(folders[0].parent, masks, unlabelled, per_object=True)}
