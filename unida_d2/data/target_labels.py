"""`UDA.TARGET_LABELS`: which target each set is from, and that none of it is in a test set."""

import hashlib
from collections.abc import Iterator, Sequence

from detectron2.config import CfgNode

from ..utils.errors import UserError
from .catalog import picture_files
from .fingerprint import file_hash
from .formats.base import Record
from .io.images import read_picture
from .io.parallel import in_parallel

KEY = "UDA.TARGET_LABELS"


def labelled_sets_by_target(cfg: CfgNode) -> dict[str, list[str]]:
    """Among several targets, a set belongs to those that hold any of its picture files."""
    targets, names = list(dict.fromkeys(cfg.UDA.TARGETS)), list(cfg.UDA.TARGET_LABELS)
    if names and not targets:
        raise UserError(f"{KEY} needs UDA.TARGETS: name the folder of the target's pictures")
    if len(targets) == 1 or not names:
        return dict.fromkeys(targets, names)
    hashes = {name: set(map(file_hash, picture_files(name))) for name in (*targets, *names)}
    sets = {target: [name for name in names if hashes[name] & hashes[target]] for target in targets}
    for name in names:
        if not any(name in own for own in sets.values()):
            raise UserError(
                f"{KEY}: which target is {name} from? None of them has any of its pictures; "
                "copy those into that target's folder too"
            )
    return sets


def refuse_tested_pictures(labelled: Sequence[Record], tested: Sequence[Record]) -> None:
    """Pictures are compared by their pixels, since labelling tools save files anew."""
    trained = {pixels: file for file, pixels in _pixel_digests(labelled)}
    for file, pixels in _pixel_digests(tested):
        if pixels in trained:
            raise UserError(
                f"{KEY}: {trained[pixels]} is also in DATASETS.TEST, as {file}, so the score "
                "would be too high. Take it out of one of them"
            )


def _pixel_digests(records: Sequence[Record]) -> Iterator[tuple[str, bytes]]:
    def of(file: str) -> bytes:
        return hashlib.blake2b(read_picture(file).tobytes()).digest()

    return in_parallel(of, [record["file_name"] for record in records], "comparing pictures")
