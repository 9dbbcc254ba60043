"""Makes sure that a bad file stops a run before its first step.

A dataset is read in full once. While none of its files changes, later runs only look at their
sizes and dates.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from ...utils.errors import UserError
from ...utils.files import cache_root, digest, stamp, write_text
from ..catalog import labelled_records, picture_files
from ..formats.coco.annotations import Record
from ..io.images import read_picture
from ..io.parallel import in_parallel
from ..pairs import read_pair


def verify_datasets(labelled: Sequence[str], unlabelled: Sequence[str]) -> None:
    # List everything first: a misspelt name should not wait for the other datasets' files.
    sets = [(name, [{"file_name": file} for file in picture_files(name)]) for name in unlabelled]
    sets = [(name, labelled_records(name)) for name in dict.fromkeys(labelled)] + sets
    for name, records in sets:
        seal = cache_root() / "checked" / digest(_stamps(records))
        with suppress(OSError):
            if seal.exists():
                continue
        try:
            for _ in in_parallel(_read, records, f"checking {name}"):
                pass
        except UserError as problem:
            raise UserError(f"{problem} (`unida-d2 check` lists every problem)") from problem
        with suppress(UserError, OSError):  # without a cache, the next run reads them again
            write_text(seal, name)


def _stamps(records: list[Record]) -> Iterator[str]:
    for record in records:
        yield stamp(record["file_name"])
        if "pan_seg_file_name" in record:
            yield stamp(record["pan_seg_file_name"])
            yield str([segment["id"] for segment in record["segments_info"]])


def _read(record: Record) -> None:
    if "pan_seg_file_name" in record:
        read_pair(record)
    else:
        read_picture(record["file_name"])
