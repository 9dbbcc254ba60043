"""Reads every file of a run's datasets, so that a bad one stops the run before its first step.

A marker in the cache records each dataset that passed. Later runs skip the reading while the
sizes and dates of its files are unchanged.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...utils.errors import UserError, log_once
from ...utils.files import cache_root, digest, stamp, write_text
from ..annotations import SegmentCounts, covered_warnings
from ..catalog import dataset_assumptions, dataset_classes, labelled_records, picture_files
from ..formats.base import Record
from ..io.images import read_picture
from ..io.parallel import in_parallel
from ..pairs import read_pair


def verify_datasets(labelled: Sequence[str], unlabelled: Sequence[str]) -> None:
    """Raise a `UserError` at the first bad file, and warn of doubtful annotations."""
    # List everything first: a misspelt name should not wait for the other datasets' files.
    sets = [(name, [{"file_name": file} for file in picture_files(name)]) for name in unlabelled]
    sets = [(name, labelled_records(name)) for name in dict.fromkeys(labelled)] + sets
    for name, records in sets:
        if "segments_info" in records[0]:
            for assumption in dataset_assumptions(name):
                log_once(f"{name}: assumed: {assumption}")
            for warning in SegmentCounts(dataset_classes(name), records).warnings():
                log_once(f"{name}: {warning}", logging.WARNING)
        marker = cache_root() / "checked" / digest(_stamps(records))
        with suppress(OSError):
            if marker.exists():
                continue
        try:
            results = in_parallel(_read, records, f"checking {name}")
            covered = {record["file_name"]: count for record, count in results}
        except UserError as problem:
            raise UserError(f"{problem} (`unida-d2 check` lists every problem)") from problem
        for warning in covered_warnings(covered):
            log_once(f"{name}: {warning}", logging.WARNING)
        with suppress(UserError, OSError):  # without a cache, the next run reads them again
            write_text(marker, name)


def _stamps(records: list[Record]) -> Iterator[str]:
    for record in records:
        yield stamp(record["file_name"])
        if "pan_seg_file_name" in record:
            yield stamp(record["pan_seg_file_name"])
            yield str([segment["id"] for segment in record["segments_info"]])
            if record.get("unlisted_ids_are_void"):  # a more lenient check
                yield "unlisted_ids_are_void"


def _read(record: Record) -> int:
    """Read a record's files, and return how many of its segments have no pixel."""
    if "pan_seg_file_name" not in record:
        read_picture(record["file_name"])
        return 0
    return len(record["segments_info"]) + ("void_id" in record) - len(read_pair(record)[1])
