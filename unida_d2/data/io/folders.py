"""Lists and finds files, skipping hidden ones and allowing for other systems' spellings."""

import logging
import os
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from pathlib import Path

from ...utils.errors import UserError, as_user_error, log_once
from ...utils.names import normalize_name
from .splits import split_words

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def datasets_root() -> Path:
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()


def visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def entries(folder: Path) -> list[Path]:
    """Return the visible entries of `folder`, sorted, or [] if it is not a folder."""
    with as_user_error(folder, OSError):
        return sorted(p for p in folder.iterdir() if visible(p.name)) if folder.is_dir() else []


def inside(folder: Path, path: str) -> Path:
    """Return `folder / path`, in the letter case that it has on the disk."""
    for name in path.split("/"):
        if folder.is_dir() and not (folder / name).exists():
            with as_user_error(folder, OSError):
                wanted = normalize_name(name)
                name = min(
                    (n for n in os.listdir(folder) if normalize_name(n) == wanted), default=name
                )
        folder /= name
    return folder


def files_below(folder: Path) -> list[str]:
    """Return the relative paths, with "/", of all visible files in `folder` and below."""

    def unreadable(error: OSError) -> None:
        raise UserError(f"{error.filename}: {error.strerror}")

    if not folder.is_dir():
        return []
    files: list[str] = []
    visited = set()
    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(filter(visible, folders))
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        files += [prefix + name for name in names if visible(name)]
    return sorted(files)


class FileIndex:
    """Resolves the file names in an annotation file to the files in a folder.

    `splits` are the `split_words` of the annotation file, and `other_splits` are the names of
    further folders that hold other splits. A name is never guessed into another split's folder.
    """

    def __init__(
        self,
        folder: Path,
        files: list[str],
        splits: Collection[str] = (),
        other_splits: Collection[str] = (),
    ) -> None:
        self.folder, self.files = folder, set(files)
        self.splits, self.other_splits = set(splits), set(other_splits)
        self.asked_as: dict[str, str] = {}  # per file found, the name that it was asked for by

    def find(self, name: str) -> str:
        """Return the path of the file `name`, or else of the one file that differs least.

        It may differ in letter case, in its suffix, or in the folders that it starts with.
        """
        file = name if name in self.files else self._nearest(name)
        first = self.asked_as.setdefault(file, name)
        if first != name and os.path.normpath(normalize_name(first)) != os.path.normpath(
            normalize_name(name)
        ):
            raise UserError(f"{self.folder}: {first} and {name} are listed, but only {file} exists")
        return os.path.join(self.folder, file)

    def log_guesses(self, annotation_file: Path) -> None:
        """Log how many names were matched to a file with another suffix or in another folder."""
        guesses = [
            (name, file)
            for file, name in self.asked_as.items()
            if name != file and normalize_name(name).removeprefix("./") != normalize_name(file)
        ]
        deeper = [(n, f) for n, f in guesses if f.count("/") > normalize_name(n).count("/")]
        if guesses:
            name, file = (deeper or guesses)[0]
            log_once(
                f"{annotation_file}: {len(guesses)} file names were guessed, such as "
                f"{os.path.join(self.folder, file)} for {name}",
                logging.WARNING if deeper else logging.INFO,
            )

    def _in_other_split(self, file: str, named_folders: list[str]) -> bool:
        """Whether `file` lies in a split's folder that neither the name nor its JSON names."""
        named = split_words(named_folders[-1]) if named_folders else set()
        wanted, top = named or self.splits, normalize_name(self.folder.name)
        folders = normalize_name(file).split("/")[:-1]
        if split_words(top) & wanted:
            return False
        if named and not folders:  # val/x.png is not the x.png directly in a folder called train
            folders = [top]
        for folder in folders:  # the first that names a split decides: val/train_station is val
            if folder in named_folders:
                continue
            if folder in self.other_splits:
                return True
            if wanted and (own := split_words(folder)):
                return not own & wanted
        return False

    def _nearest(self, name: str) -> str:
        written = name.replace("\\", "/").removeprefix("./")
        if os.path.isfile(os.path.join(self.folder, written)):
            return written
        parts = [part for part in normalize_name(name).split("/") if part not in ("", ".")]
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        whole, stems, endings = self._tables
        options = [whole.get(tail) for tail in tails]
        options += [stems.get(stem) for t in tails for stem in (t, os.path.splitext(t)[0])]
        if len(parts) == 1:  # only a bare name may match a file in any subfolder
            options += [endings.get(parts[0]), endings.get(os.path.splitext(parts[0])[0])]
        found = [written]  # if nothing fits, reading the file reports that it is missing
        if candidates := list(filter(None, options)):
            allowed = (
                [f for f in c if not self._in_other_split(f, parts[:-1])] for c in candidates
            )
            found = next(filter(None, allowed), [])
        if not found:
            raise UserError(
                f"{self.folder}: {name} is missing, and {min(candidates[0])} is in the folder of "
                "another split; if that file is meant, list it with its folder"
            )
        if len(found) > 1:
            raise UserError(f"{self.folder}: {name} could be {' or '.join(sorted(found)[:2])}")
        return found[0]

    @cached_property
    def _tables(self) -> tuple[dict[str, list[str]], ...]:
        whole, stems, endings = (defaultdict[str, list[str]](list) for _ in range(3))
        for file in self.files:
            path = normalize_name(file)
            stem = os.path.splitext(path)[0]
            whole[path].append(file)
            stems[stem].append(file)
            for ending in (path, stem):
                endings[ending.rpartition("/")[2]].append(file)
        return whole, stems, endings
