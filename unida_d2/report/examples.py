"""The pictures that a run keeps for its report: examples/<target>/<picture>-<column>.jpg."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from ..utils.files import write_jpeg, write_text

FOLDER = "examples"
PICTURE, BEFORE, AFTER = "picture", "before", "after"
_DECISION = "decision"


@dataclass(frozen=True)
class Examples:
    target: str
    columns: list[str]
    rows: list[tuple[str, list[bytes | None]]]  # a picture's file, and a JPEG per column
    decisions: list[tuple[str, bytes]]  # a caption and a JPEG, of what the methods chose


def _folder(run: Path, target: int) -> Path:
    return run / FOLDER / f"{target:03d}"


def describe(
    run: Path,
    target: int,
    name: str,
    files: Sequence[str],
    columns: Sequence[str],
    decisions: Mapping[str, Image.Image],
) -> None:
    for row, picture in enumerate(decisions.values()):
        save(run, target, row, {_DECISION: picture})
    index = {"target": name, "files": [*files], "columns": [*columns], "decisions": [*decisions]}
    write_text(_folder(run, target) / "index.json", json.dumps(index))


def save(run: Path, target: int, row: int, drawings: Mapping[str, Image.Image]) -> None:
    for column, drawing in drawings.items():
        write_jpeg(_folder(run, target) / f"{row}-{column}.jpg", drawing, quality=80)


def example_pictures(run: Path) -> list[Path]:
    return sorted(run.glob(f"{FOLDER}/*/*-{PICTURE}.jpg"))


def read(run: Path) -> list[Examples]:
    found = []
    for path in sorted(run.glob(f"{FOLDER}/*/index.json")):
        index = json.loads(path.read_bytes())
        present = {file.stem: file for file in path.parent.glob("*.jpg")}
        rows = []
        for row, name in enumerate(index["files"]):
            files = (present.get(f"{row}-{column}") for column in index["columns"])
            rows.append((name, [file.read_bytes() if file else None for file in files]))
        decisions = [
            (caption, file.read_bytes())
            for row, caption in enumerate(index.get("decisions", ()))
            if (file := present.get(f"{row}-{_DECISION}"))
        ]
        found.append(Examples(index["target"], index["columns"], rows, decisions))
    return found
