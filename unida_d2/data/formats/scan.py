"""Reads one fact from each of many labels, and keeps it in the cache until the label changes."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from ...utils.errors import ErrorHandler, UserError
from ...utils.files import cache_root, digest, stamp, write_text
from ..io.parallel import in_parallel
from .coco.annotations import read_json

_VERSION = "1"  # change it when a function that is given to `scan` changes its result


def scan(
    read: Callable[..., Any], labels: Sequence[tuple[str, ...]], title: str, report: ErrorHandler
) -> dict[str, Any]:
    """Return `read(*files)`, which must be JSON data, by the first file of each good label."""
    path = cache_root() / "scanned" / f"{digest([_VERSION, read.__name__, title])}.json"
    stamps, known = {files: digest(map(stamp, files)) for files in labels}, {}
    with suppress(UserError):
        known = read_json(path)
    new = [files for files in labels if stamps[files] not in known]
    for files, fact in in_parallel(lambda files: read(*files), new, f"reading {title}", report):
        known[stamps[files]] = fact
    found = {files: key for files, key in stamps.items() if key in known}
    if new:
        with suppress(UserError):  # the conversion reports a cache that cannot be written
            write_text(path, json.dumps({key: known[key] for key in found.values()}))
    return {files[0]: known[key] for files, key in found.items()}
