"""`unida-d2 predict`."""

import logging
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from os.path import abspath, commonpath
from pathlib import Path

from tqdm import tqdm

from ..data.coco_panoptic import writing
from ..data.images import list_pictures, read_picture
from ..data.locate import picture_folder
from ..data.overlay import overlay
from ..engine.predictor import Predictor
from ..errors import UserError
from .console import log_to_console

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    with log_to_console():
        pictures = name_pictures(args.images)
        if args.output.exists() and (not args.output.is_dir() or any(args.output.iterdir())):
            raise UserError(f"{args.output} is not a new or empty folder; nothing is overwritten")
        predictor = Predictor.from_run(args.run, args.device)
        args.output.mkdir(parents=True, exist_ok=True)
        failed = 0
        with writing(args.output, predictor.classes) as writer:
            for name, (path, relative) in tqdm(
                pictures.items(), "predicting", unit="picture", disable=None
            ):
                try:
                    picture = read_picture(path)
                except UserError as error:
                    logger.warning("%s", error)
                    failed += 1
                    continue
                label = predictor.label(picture).to("cpu")
                writer.add(name, relative, label)
                drawing = args.output / "overlays" / f"{name}.jpg"
                drawing.parent.mkdir(parents=True, exist_ok=True)
                overlay(picture, label, predictor.classes).save(drawing, quality=90)
        logger.info("Wrote %d predictions to %s", len(pictures) - failed, args.output)
        if failed:
            raise UserError(f"{failed} of {len(pictures)} pictures could not be read")


def name_pictures(inputs: Sequence[Path]) -> dict[str, tuple[Path, str]]:
    """Per output name, a picture and its path below the folder that all inputs share.

    The name is that path without its suffix; with it, where two would otherwise be the same.
    """
    files: list[Path] = []
    folders: list[Path] = []
    for path in (Path(abspath(given)) for given in inputs):
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
        folders.append(picture_folder(path) if path.is_dir() else path.parent)
        files += list_pictures(folders[-1]) if path.is_dir() else [path]
    root = commonpath(folders)
    relative = {file: file.relative_to(root) for file in files}
    stems = Counter(path.with_suffix("").as_posix().casefold() for path in relative.values())
    named: dict[str, tuple[Path, str]] = {}
    taken = set()
    for file, path in relative.items():
        name = path.with_suffix("").as_posix()
        if stems[name.casefold()] > 1:
            name = path.as_posix()
        while name.casefold() in taken:  # the output folder may not tell letter case apart
            name += "_"
        taken.add(name.casefold())
        named[name] = file, path.as_posix()
    return named
