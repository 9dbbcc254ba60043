"""The labelled source: the classes that a model learns, and records numbered accordingly."""

from detectron2.config import CfgNode

from ..structures import Classes
from ..utils.errors import UserError
from .builtin.protocols import find_protocol
from .catalog import dataset_classes, labelled_records
from .formats.coco.annotations import Record

LEFT_OUT = -1  # the class of a segment that `UDA.PROTOCOL` does not have. It teaches nothing.


def source_classes(cfg: CfgNode) -> Classes:
    names, protocol = cfg.DATASETS.TRAIN, find_protocol(cfg.UDA.PROTOCOL)
    if not names:
        raise UserError("DATASETS.TRAIN is empty: name a labelled dataset")
    classes, *others = (protocol.keep(dataset_classes(name), name) for name in names)
    for name, other in zip(names[1:], others, strict=True):
        if not other.same_as(classes):
            raise UserError(f"DATASETS.TRAIN: {name} has other classes than {names[0]}")
    return classes


def model_classes(cfg: CfgNode) -> Classes:
    """Return the class table in `UDA.CLASSES`, or else that of `DATASETS.TRAIN`."""
    return Classes.from_coco(cfg.UDA.CLASSES) if cfg.UDA.CLASSES else source_classes(cfg)


def source_records(cfg: CfgNode) -> list[Record]:
    classes, records = model_classes(cfg), []
    for name in cfg.DATASETS.TRAIN:
        numbers = dataset_classes(name).numbers_in(classes)
        for record in labelled_records(name):
            segments = [
                {
                    "id": s["id"],
                    "iscrowd": s.get("iscrowd"),
                    "category_id": numbers[s["category_id"]],
                }
                for s in record["segments_info"]
            ]
            records.append({**record, "segments_info": segments})
    return records
