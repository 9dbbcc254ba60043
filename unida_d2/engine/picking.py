"""Picks the pictures of a target that are most worth labelling for a trained model."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ..checkpoint import run_folder
from ..checkpoint.contents import stored_config, stored_network
from ..data.io.images import read_picture
from ..data.io.parallel import read_ahead
from ..inference.choice import choose, thumbnail
from ..inference.inputs import Input, dataset_inputs
from ..inference.job import check_output_folder
from ..inference.picked_set import write_picked_set
from ..inference.predictor import Predictor
from ..utils.errors import UserError, as_user_error, handle_errors
from .picture_features import PictureFeatures

logger = logging.getLogger(__name__)
MAX_COUNT = 1000  # clustering holds a table of pictures x clusters


def pick_pictures(
    run: str | Path, images: str | Path, count: int, output: Path | None = None, seed: int = 0
) -> list[Input]:
    """Choose `count` pictures of a folder, a video or a dataset. Its labels are never used.

    With `output`, they are also written there as a model-labelled dataset. `seed` starts the
    clustering. Unreadable files and near-duplicates are left out, so there may be fewer.
    """
    if output is not None:
        check_output_folder(output)
    inputs = dataset_inputs(str(images))
    if not 1 <= min(count, len(inputs)) <= MAX_COUNT:
        raise UserError(f"cannot pick {count} pictures: give a count from 1 to {MAX_COUNT}")
    file, stored = run_folder.read_model(run)
    cfg = stored_config(stored)
    predictor = Predictor(cfg, stored_network(file, stored, cfg, None).eval())
    readable, features, thumbnails = _describe(inputs, PictureFeatures(cfg, predictor))
    if not readable:
        raise UserError(f"{images}: none of its {len(inputs)} pictures can be read")

    def count_segments(rows: list[int]) -> np.ndarray:
        return _count_segments(predictor, [readable[row] for row in rows])

    picked = [
        readable[n] for n in choose(np.stack(features), thumbnails, count_segments, count, seed)
    ]
    if len(picked) < count:
        logger.warning(
            "%s has only %d readable pictures that differ, not %d", images, len(picked), count
        )
    if output is not None:
        write_picked_set(predictor, picked, inputs, output)
    return picked


def _describe(
    inputs: Sequence[Input], features_of: PictureFeatures
) -> tuple[list[Input], list[np.ndarray], list[np.ndarray]]:
    """Return the inputs that can be read, with their features and thumbnails."""

    def pictures() -> Iterator[tuple[Input, np.ndarray]]:
        for source in tqdm(inputs, "comparing", leave=False, delay=1, disable=None):
            with handle_errors(lambda problem: logger.warning("%s; it is left out", problem)):
                yield source, read_picture(source.path)

    readable, features, thumbnails = [], [], []
    with closing(read_ahead(pictures())) as read:
        for source, picture in read:
            with as_user_error(source.path, UserError):  # it may have too many tiles
                features.append(features_of(picture))
            if not np.isfinite(features[-1]).all():
                raise UserError(f"{source.path}: the model's features are NaN or infinite")
            readable.append(source)
            thumbnails.append(thumbnail(picture))
    return readable, features, thumbnails


def _count_segments(predictor: Predictor, inputs: Sequence[Input]) -> np.ndarray:
    """Return how many segments of each class are predicted in each picture."""
    progress = tqdm(inputs, "predicting", leave=False, delay=1, disable=None)
    labels = predictor.stream((None, read_picture(source.path)) for source in progress)
    found = (label.drop_empty().classes.cpu().numpy() for _, label, _ in labels)
    return np.stack([np.bincount(classes, minlength=len(predictor.classes)) for classes in found])
