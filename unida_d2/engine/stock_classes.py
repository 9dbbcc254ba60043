"""The classes of a stock PanopticFPN checkpoint, which does not name them."""

import re

from detectron2.config import CfgNode
from detectron2.data.datasets.builtin_meta import COCO_CATEGORIES

from ..checkpoint.migrate import Checkpoint
from ..config.values import editable_copy
from ..data.source import source_classes
from ..structures import Classes
from ..utils.errors import log_once

_THING_SCORES = re.compile(r"roi_heads\.box_predictor\.(\d+\.)?cls_score\.bias$")
_STUFF_SCORES = re.compile(r"sem_seg_head\.predictor\.bias$")


def stock_classes(cfg: CfgNode, weights: Checkpoint) -> Classes | None:
    """Return classes for a run without a source, or None if `weights` are no whole PanopticFPN.

    They are the first that fit the numbers of thing and stuff classes: those of a labelled set of
    the run, COCO's, or else numbered ones.
    """
    state = weights.get("model", {})
    things, stuff = (
        next((len(state[key]) - 1 for key in state if pattern.search(key)), 0)
        for pattern in (_THING_SCORES, _STUFF_SCORES)
    )
    if not (things and stuff):
        return None
    tables, cfg = {}, editable_copy(cfg)
    for name in (*cfg.UDA.TARGET_LABELS, *cfg.DATASETS.TEST):
        cfg.DATASETS.TRAIN = (name,)
        tables[f"those of {name}, in its order"] = source_classes(cfg)
    tables["COCO's"] = Classes.from_coco(COCO_CATEGORIES)
    names = [f"thing {n}" for n in range(things)] + [f"stuff {n}" for n in range(1, stuff + 1)]
    tables["numbered"] = Classes.from_coco(
        {"id": n, "name": name, "isthing": n <= things} for n, name in enumerate(names, 1)
    )
    origin, classes = next(
        (origin, table)
        for origin, table in tables.items()
        if (sum(table.isthing), len(table.isthing)) == (things, things + stuff)
    )
    log_once(f"{cfg.MODEL.WEIGHTS} names no classes, so they are {origin}; UDA.CLASSES sets others")
    return classes
