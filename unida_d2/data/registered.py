"""Datasets that Detectron2 or the user registered in `DatasetCatalog`."""

import os
from dataclasses import dataclass
from pathlib import Path

from detectron2.data import DatasetCatalog, MetadataCatalog
from detectron2.data.datasets import coco, coco_panoptic

from ..structures import Classes
from ..structures.classes import flag, whole_number
from ..utils.errors import ErrorHandler, UserError, as_user_error, handle_errors, raise_error
from .formats.base import Dataset, Metadata, Record, panoptic_metadata
from .formats.coco.annotations import check_unique, fields_of, without_collector
from .formats.coco.dataset import CocoSet
from .formats.coco.instances import InstanceSet
from .formats.coco.layout import Layout
from .metadata import KINDS, RegisteredClasses, has_id_tables, id_table_key, read_classes


def _loader_module(name: str) -> str:
    return getattr(DatasetCatalog[name], "__module__", None) or ""


def json_dataset(name: str) -> Dataset | None:
    """Return the COCO files of a dataset whose registered function cannot serve us.

    That is a `*_separated` dataset or one from `register_coco_instances`, whose records have no
    panoptic labels, or one from `register_coco_panoptic` without the metadata that it needs.
    """
    metadata = MetadataCatalog.get(name)
    paths = [metadata.get(key) for key in ("panoptic_json", "image_root", "panoptic_root")]
    tables = {kind: metadata.get(id_table_key(kind)) for kind in KINDS}
    complete = has_id_tables(vars(metadata)) and all(
        table is not None and (not table or metadata.get(f"{kind}_classes"))
        for kind, table in tables.items()
    )
    incomplete = _loader_module(name) == coco_panoptic.__name__ and not complete
    if all(paths) and (incomplete or metadata.get("sem_seg_root")):
        return CocoSet(Layout(*map(Path, paths)))
    if _loader_module(name) == coco.__name__ and metadata.get("json_file"):
        return InstanceSet(Path(metadata.json_file), Path(metadata.image_root))
    return None


@dataclass(frozen=True)
class CatalogDataset(Dataset):
    """Calls the registered function, and renumbers its records to one class table."""

    name: str

    @property
    def labelled(self) -> bool:
        return _has_labels(self._raw_records())

    def pictures(self) -> list[str]:
        records = self._raw_records()
        with fields_of(self.name):
            return [os.fspath(record["file_name"]) for record in records]

    def classes(self) -> Classes:
        """Return the class table. The function is called only if there are no id tables."""
        if has_id_tables(vars(MetadataCatalog.get(self.name))):
            return self._read_classes([]).classes
        if not _has_labels(records := self._raw_records()):
            raise UserError(f"{self.name}: this dataset has no panoptic labels")
        return self._read_classes(records).classes

    def load(self, report: ErrorHandler = raise_error) -> tuple[list[Record], Metadata]:
        raw = self._raw_records()
        if not _has_labels(raw):
            with fields_of(self.name):
                return list(map(_with_image_id, raw)), {}
        table, records = self._read_classes(raw), []
        # Detectron2's tutorial on datasets defines PNG ids without a segment as unlabelled.
        from_user = not _loader_module(self.name).startswith("detectron2.")
        extra = {"unlisted_ids_are_void": True} if from_user else {}
        with without_collector():
            for index, record in enumerate(raw):
                subject = f"{self.name}: {record.get('file_name', f'record {index}')}"
                with handle_errors(report), fields_of(subject):
                    records.append(_with_image_id(record) | _labels(record, table) | extra)
        return records, panoptic_metadata(table.classes)

    def _read_classes(self, records: list[Record]) -> RegisteredClasses:
        with fields_of(self.name):
            return read_classes(self.name, vars(MetadataCatalog.get(self.name)), records)

    def _raw_records(self) -> list[Record]:
        # Detectron2's own loaders report a missing file with an assertion.
        with as_user_error(self.name, OSError, AssertionError):
            try:
                records = list(DatasetCatalog.get(self.name))
            except KeyError as error:
                if _loader_module(self.name) != coco_panoptic.__name__:
                    raise
                raise UserError(
                    f"{self.name}: {error} is missing from its JSON file, or from the metadata's "
                    f"{' and '.join(map(id_table_key, KINDS))}"
                ) from error
        if not records:
            raise UserError(f"{self.name}: this dataset is empty")
        return records


def _has_labels(records: list[Record]) -> bool:
    return any("pan_seg_file_name" in record for record in records)


def _with_image_id(record: Record) -> Record:
    file = os.fspath(record["file_name"])
    return {"image_id": file, **record, "file_name": file}


def _labels(record: Record, table: RegisteredClasses) -> Record:
    """Return the label fields of a record, with `category_id` as an index of `table.classes`."""
    segments = []
    for segment in record["segments_info"]:
        index = table.index_of(segment)
        fields = {
            "id": whole_number(segment["id"]),
            "category_id": index,
            "iscrowd": int(flag(segment.get("iscrowd") or 0, "iscrowd")),
            "isthing": table.classes[index].isthing,
        }
        segments.append({**segment, **fields})
    check_unique("segment id", (segment["id"] for segment in segments))
    return {"pan_seg_file_name": os.fspath(record["pan_seg_file_name"]), "segments_info": segments}
