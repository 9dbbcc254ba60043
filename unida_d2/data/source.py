"""The labelled source: the classes that a model learns, and records numbered accordingly."""

import logging
from collections.abc import Sequence

from detectron2.config import CfgNode

from ..structures import Classes
from ..utils.errors import UserError, log_once
from .annotations import SegmentCounts
from .builtin.protocols import find_protocol
from .catalog import dataset_classes, dataset_has_background, labelled_records
from .formats.base import LEFT_OUT, Record


def source_classes(cfg: CfgNode) -> Classes:
    """Return the classes of `DATASETS.TRAIN` within `UDA.PROTOCOL`, in the first set's order.

    If no source annotates stuff, the stuff classes that are merely listed are left out, so that
    the model learns the unlabelled pixels as `Classes.background`.
    """
    names, protocol = cfg.DATASETS.TRAIN, find_protocol(cfg.UDA.PROTOCOL)
    if not names:
        raise UserError("DATASETS.TRAIN is empty: name a labelled dataset")
    tables = [dataset_classes(name) for name in names]
    if all(map(dataset_has_background, names)):
        tables, protocol = [table.things for table in tables], protocol.things_only()
    classes, *others = map(protocol.keep, tables, names)
    for name, other in zip(names[1:], others, strict=True):
        if other.ordered_like(classes) is None:
            differing = ", ".join(sorted(_described(other) ^ _described(classes)))
            raise UserError(
                f"DATASETS.TRAIN: {name} has other classes than {names[0]}; only one of them "
                f"has {differing}"
            )
    return classes


def _described(classes: Classes) -> set[str]:
    return {f"{c.key} ({'thing' if c.isthing else 'stuff'})" for c in classes}


def model_classes(cfg: CfgNode) -> Classes:
    """Return the class table in `UDA.CLASSES`, or else that of `DATASETS.TRAIN`."""
    return Classes.from_coco(cfg.UDA.CLASSES) if cfg.UDA.CLASSES else source_classes(cfg)


def source_records(cfg: CfgNode) -> list[Record]:
    """Return the records of `DATASETS.TRAIN`, renumbered by class name to `model_classes`."""
    return training_records(cfg, "DATASETS.TRAIN", cfg.DATASETS.TRAIN)


def training_records(cfg: CfgNode, key: str, names: Sequence[str]) -> list[Record]:
    """Like `source_records`, for the datasets `names`, which the config has under `key`."""
    classes, records = model_classes(cfg), []
    for name in names:
        own_classes, own_records = dataset_classes(name), labelled_records(name)
        numbers, counts = own_classes.numbers_in(classes), SegmentCounts(own_classes, own_records)
        if counts.all_things_are_crowds:
            raise UserError(
                f"{key}: every thing in {name} is a crowd, so none can be learnt; set "
                '"iscrowd": 0 on single objects'
            )
        unknown = [own_classes[i].name for i in sorted(counts.segments) if numbers[i] == LEFT_OUT]
        if unknown and len(unknown) == len(counts.segments) and name not in cfg.DATASETS.TRAIN:
            raise UserError(
                f"{key}: {name} has {', '.join(unknown)}, but the model's classes are "
                f"{', '.join(classes.names)}. Classes are matched by name"
            )
        if unknown and not cfg.UDA.PROTOCOL:
            message = f"{name}: the model has no class for {', '.join(unknown)}; not learnt"
            log_once(message, logging.WARNING)
        extra = _background_field(cfg, name, classes)
        for record in own_records:
            segments = [
                {
                    "id": s["id"],
                    "iscrowd": s.get("iscrowd"),
                    "category_id": numbers[s["category_id"]],
                }
                for s in record["segments_info"]
            ]
            records.append({**record, "segments_info": segments, **extra})
    return records


def _background_field(cfg: CfgNode, name: str, classes: Classes) -> Record:
    """Return the record field that trains a model with stuff classes on a things-only source."""
    if classes.background is not None or not dataset_has_background(name):
        return {}
    stuff = [index for index, c in enumerate(classes) if not c.isthing]
    # An older checkpoint keeps the one stuff class that its source listed but never annotated.
    sources = cfg.DATASETS.TRAIN
    if len(stuff) == 1 and sources and all(map(dataset_has_background, sources)):
        log_once(f"{name}: unlabelled pixels are learnt as {classes[stuff[0]].name}")
        return {"background_category_id": stuff[0]}
    log_once(
        f"{name} annotates only things, but the model has stuff classes. Its unlabelled pixels "
        "could be any of them, so they are not trained on",
        logging.WARNING,
    )
    return {}
