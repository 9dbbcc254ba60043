"""Resolves a dataset's name (a catalog name, a folder or a file) to its records and classes."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, wraps

from detectron2.data import DatasetCatalog, MetadataCatalog

from ..structures import Classes
from ..utils.errors import UserError
from ..utils.files import stamp
from .annotations import has_background
from .formats.base import Dataset, Metadata, Record
from .formats.coco.annotations import without_collector
from .locate import absolute_name, dataset_at, datasets_below, labelled_dataset_at
from .registered import CatalogDataset, json_dataset


@dataclass(frozen=True)
class _Loaded:
    """A loaded dataset. Its records are pickled, which is the fastest way to copy them deeply."""

    pickled: bytes
    metadata: Metadata

    @classmethod
    def of(cls, dataset: Dataset) -> "_Loaded":
        records, metadata = dataset.load()
        return cls(pickle.dumps(records), metadata)

    def records(self) -> list[Record]:
        with without_collector():
            records: list[Record] = pickle.loads(self.pickled)
        return records

    def json_stamp(self) -> str:
        return "".join(stamp(self.metadata.get(key, "")) for key in ("panoptic_json", "class_file"))


@dataclass(frozen=True)
class _PathEntry:
    """A path that `register_dataset` entered in the catalog, and what it meant then."""

    function: Callable[[], list[Record]]
    absolute_name: str
    json_stamp: str
    loaded: _Loaded


BUILT_IN: dict[str, Dataset] = {}
_PATHS: dict[str, _PathEntry] = {}


def _is_path(name: str) -> bool:
    """Whether `name` is a path, and not a name that someone else put in the catalog."""
    return name not in DatasetCatalog or (
        name in _PATHS and _PATHS[name].function is DatasetCatalog[name]
    )


def _cached_per_registration[T](compute: Callable[[str], T]) -> Callable[[str], T]:
    """Cache a function of a dataset's name, until that name is registered again."""
    results: dict[str, tuple[object, T]] = {}

    @wraps(compute)
    def cached(name: str) -> T:
        register_dataset(name)
        if name not in results or results[name][0] is not DatasetCatalog[name]:
            results[name] = DatasetCatalog[name], compute(name)
        return results[name][1]

    return cached


def register_lazily(name: str, dataset: Dataset, known_metadata: Metadata) -> None:
    """Register `dataset` without reading it. The rest of its metadata is set when it is loaded."""
    BUILT_IN[name] = dataset
    DatasetCatalog.register(name, partial(_load_built_in, name))
    MetadataCatalog.get(name).set(**known_metadata)


def _load_built_in(name: str) -> list[Record]:
    records, metadata = BUILT_IN[name].load()
    vars(MetadataCatalog.get(name)).update(metadata)
    return records


def dataset_path(name: str) -> str:
    """Return a dataset's path in absolute form. A name in the catalog is returned unchanged."""
    return absolute_name(name) if _is_path(name) else name


def register_dataset(name: str) -> None:
    """Register the labelled folder or file at the path `name` in Detectron2's catalogs, as `name`.

    The entry is renewed if the path now leads elsewhere, or if its JSON or class file changed.
    """
    if not _is_path(name):
        return
    path = absolute_name(name)
    if name in DatasetCatalog:
        entry = _PATHS[name]
        if (entry.absolute_name, entry.json_stamp) == (path, entry.loaded.json_stamp()):
            return
        DatasetCatalog.remove(name)
        for key in entry.loaded.metadata:
            vars(MetadataCatalog.get(name)).pop(key, None)
    loaded = _Loaded.of(labelled_dataset_at(path))
    _PATHS[name] = _PathEntry(partial(labelled_records, name), path, loaded.json_stamp(), loaded)
    DatasetCatalog.register(name, _PATHS[name].function)
    vars(MetadataCatalog.get(name)).update(loaded.metadata)


def _registered_dataset(name: str) -> Dataset:
    return BUILT_IN.get(name) or json_dataset(name) or CatalogDataset(name)


def datasets_named(name: str) -> dict[str, Dataset]:
    """Return the dataset with this catalog name, or all the datasets at this path."""
    return datasets_below(name) if _is_path(name) else {name: _registered_dataset(name)}


@_cached_per_registration
def _loaded(name: str) -> _Loaded | None:
    """Return the records of a dataset that is read from a path or a JSON file, else None."""
    if _is_path(name):
        return _PATHS[name].loaded
    dataset = json_dataset(name)
    return _Loaded.of(dataset) if dataset else None


def labelled_records(name: str) -> list[Record]:
    """Return a new copy of the records. Each `category_id` is an index of `dataset_classes`."""
    if loaded := _loaded(name):
        records = loaded.records()
    else:
        records = _load_built_in(name) if name in BUILT_IN else CatalogDataset(name).load()[0]
    if not records:
        raise UserError(f"{name}: this dataset is empty")
    if "pan_seg_file_name" not in records[0]:
        raise UserError(f"{name}: this dataset has no panoptic labels")
    return records


@_cached_per_registration
def dataset_classes(name: str) -> Classes:
    """Return every class that a labelled dataset lists, whether or not a segment has it."""
    if loaded := _loaded(name):
        classes = Classes.from_metadata(loaded.metadata)
    elif name in BUILT_IN:
        classes = Classes.from_metadata(vars(MetadataCatalog.get(name)))
    else:
        classes = CatalogDataset(name).classes()
    if not classes:
        raise UserError(f"{name}: this dataset has no panoptic labels, or no classes for them")
    return classes


@_cached_per_registration
def dataset_has_background(name: str) -> bool:
    """Whether a dataset's unlabelled pixels are background. See `annotations.has_background`."""
    if name in BUILT_IN and BUILT_IN[name].known_to_annotate_stuff:
        return False
    classes = dataset_classes(name)
    # Without a stuff class no record can have a stuff segment, so none needs to be loaded.
    return has_background(classes, [] if classes.things == classes else labelled_records(name))


def dataset_assumptions(name: str) -> list[str]:
    """Return what a labelled dataset's reader assumed, where its files left something open."""
    loaded = _loaded(name)
    return list(loaded.metadata.get("assumptions", ())) if loaded else []


def picture_files(name: str) -> list[str]:
    """Return the pictures of any dataset, in an order that does not depend on its labels."""
    if _is_path(name):
        return dataset_at(name, as_target=True).pictures()
    return sorted(_registered_dataset(name).pictures())
