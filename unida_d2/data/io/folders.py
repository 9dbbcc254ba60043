"""Finds files as people leave them: among strays, and spelt as another system spelt them."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

from ...utils.errors import UserError, as_user_error
from ...utils.names import normalize_name

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def datasets_root() -> Path:
    return Path(os.getenv("DETECTRON2_DATASETS", "datasets")).expanduser()


def visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FOLDERS


def entries(folder: Path) -> list[Path]:
    """What is directly in `folder`, if that is one."""
    with as_user_error(folder, OSError):
        return sorted(p for p in folder.iterdir() if visible(p.name)) if folder.is_dir() else []


def inside(folder: Path, path: str) -> Path:
    """`folder / path`, in the letter case that is on the disk."""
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
    """The paths from `folder` to all its files, with "/". Hidden ones are passed over."""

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
    """Finds the file that a JSON file means by a name."""

    def __init__(self, folder: Path, files: list[str]) -> None:
        self.folder, self.files = folder, set(files)
        self.asked_as: dict[str, str] = {}

    def find(self, name: str) -> str:
        """The path as written; or else the one file that differs least from it.

        It may differ in letter case, in its suffix, or in the folders that it starts with.
        """
        file = name if name in self.files else self._nearest(name)
        first = self.asked_as.setdefault(file, name)
        if first != name and os.path.normpath(normalize_name(first)) != os.path.normpath(
            normalize_name(name)
        ):
            raise UserError(f"{self.folder}: {first} and {name} are listed, but only {file} exists")
        return os.path.join(self.folder, file)

    def _nearest(self, name: str) -> str:
        written = name.replace("\\", "/").removeprefix("./")
        if os.path.isfile(os.path.join(self.folder, written)):
            return written
        parts = [part for part in normalize_name(name).split("/") if part not in ("", ".")]
        tails = ["/".join(parts[start:]) for start in range(len(parts))]
        whole, stems, endings = self._tables
        options = [whole.get(tail) for tail in tails]
        options += [stems.get(stem) for t in tails for stem in (t, os.path.splitext(t)[0])]
        if len(parts) == 1:  # folders that are named must not be contradicted
            options += [endings.get(parts[0]), endings.get(os.path.splitext(parts[0])[0])]
        found = next(filter(None, options), [written])  # whoever reads it says that it is missing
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
