"""The base class of the writers, and the names and copies of a written dataset's pictures."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import yaml
from PIL import ExifTags

from ...data.formats import class_file
from ...data.formats.base import Record
from ...data.io.images import DAMAGE, open_picture
from ...data.io.label_files import is_drawing, split_stem
from ...structures import Classes, PanopticLabel
from ...utils.errors import UserError
from ...utils.files import write_text
from ..inputs import Input, Item, unique_name
from ..item_files import ItemFiles

ORIGIN = "model-labelled by unida-d2"
_COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp", ".webp")


class DatasetWriter(ABC):
    """Writes predictions and their pictures to `folder`, as a dataset in one tool's format.

    The pictures go into one folder, since the tools give names such as images/ a meaning.
    """

    # Whether a file is copied even if it is of a rare kind or has an EXIF orientation.
    always_copies = False

    def __init__(self, folder: Path, classes: Classes, inputs: Sequence[Input]) -> None:
        self.folder, self.classes, self.inputs = folder, classes, inputs
        self._stems = Counter(Path(source.relative).stem.casefold() for source in inputs)
        self._taken: set[str] = set()
        self.picture_names: list[str] = []  # in the order in which they were added

    @abstractmethod
    def start(self) -> None:
        """Write what does not depend on the pictures."""

    @abstractmethod
    def add(
        self, item: Item, label: PanopticLabel, segments: Sequence[Record], files: ItemFiles
    ) -> None:
        """Write one item. `segments` is what `write_label` returned for `label`."""

    def finish(self) -> None:  # noqa: B027  (most formats have nothing to complete)
        """Complete the dataset with the items so far. It is also called after a failure."""

    def write_yaml(self, name: str, content: Record) -> None:
        text = yaml.safe_dump(content, sort_keys=False)
        write_text(self.folder / name, f"# {ORIGIN}\n{text}")

    def name_the_stuff(self) -> None:
        """Tell our readers which classes are stuff, for a format that cannot say so."""
        if stuff := [c.name for c in self.classes if not c.isthing]:
            self.write_yaml(class_file.NAME, {"stuff": stuff})

    def add_picture(self, item: Item, folder: Path, files: ItemFiles) -> Path:
        """Put the item's picture into `folder`, under a stem that no other one has."""
        stem, source = unique_name(self._stem_for(item), self._taken), item.source.path
        if item.frame is None and (self.always_copies or _tools_agree_on(source)):
            files.copy(source, path := folder / f"{stem}{source.suffix}")
        else:
            path = folder / f"{stem}.png"
            files.write_pixels(path, item.picture, format="PNG", compress_level=3)
        self.picture_names.append(path.name)
        return path

    def _stem_for(self, item: Item) -> str:
        """The file's own stem or, if several inputs have it, its path with "_" for "/"."""
        stem = Path(item.source.relative).stem
        if self._stems[stem.casefold()] > 1:
            stem = item.source.name.replace("/", "_")
        stem += "" if item.frame is None else f"_{item.frame:06d}"
        passed_over = stem.startswith(".") or self.is_reserved(split_stem(stem.lower())[1])
        return f"_{stem}_" if passed_over else stem

    def is_reserved(self, word: str) -> bool:
        """Whether readers pass over a picture with this word in its name, as in x_flows.tif."""
        return is_drawing(word)


def _tools_agree_on(picture: Path) -> bool:
    """Whether the file is of a common kind, with no EXIF orientation, which some tools ignore."""
    if picture.suffix.lower() in _COMMON_SUFFIXES:
        with suppress(UserError, *DAMAGE), open_picture(picture) as opened:
            if opened.format == "PNG" and "exif" not in opened.info:
                return True  # `getexif` would decode the whole picture
            return opened.getexif().get(ExifTags.Base.Orientation, 1) == 1
    return False
