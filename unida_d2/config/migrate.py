"""Reads configs that earlier releases wrote."""

from collections.abc import Mapping
from typing import Any

RENAMED_KEYS = {
    "MODEL.UNIDAFORMER.DENSE_SHARE": "MODEL.UNIDAFORMER.DENSE_VOTE_WEIGHT",
    "UDA.HMC.CENTROID_SHARE": "UDA.HMC.CENTROID_EMA_SPAN",
    "UDA.HMC.REACH": "UDA.HMC.KEEP_RADIUS",
    "UDA.HMC.SHIFT": "UDA.HMC.SHIFT_CENTROIDS",
    "UDA.HMC.START_IMAGES": "UDA.HMC.CENTROID_IMAGES",
    "UDA.HMC.THING_DOUBT": "UDA.HMC.FILL_MAX_THING_PROB",
    "UDA.SELF_TRAINING.TEACHER_SHARE": "UDA.EMA_SPAN",
}
# Detectron2's keys that 0.1 and 0.2 ignored, with the values that give what those releases did.
_IGNORED_KEYS = {
    "CUDNN_BENCHMARK": False,
    "SOLVER.AMP.ENABLED": False,
    "SOLVER.BIAS_LR_FACTOR": 1.0,
    "SOLVER.LR_SCHEDULER_NAME": "StagePolyLR",
    "SOLVER.REFERENCE_WORLD_SIZE": 0,
    "SOLVER.WEIGHT_DECAY_BIAS": None,
    "SOLVER.WEIGHT_DECAY_NORM": 0.0,
    "TEST.EXPECTED_RESULTS": [],
}


def is_old_run_config(values: Mapping[str, Any]) -> bool:
    """Return whether these flat values are a whole config as 0.1 or 0.2 stored it with a run."""
    return {"GLOBAL.HACK", "UDA.HMC.START_IMAGES"} <= values.keys()


def migrate_run_config(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flat values with which this release trains and predicts as 0.1 or 0.2 did."""
    values = {RENAMED_KEYS.get(key, key): value for key, value in stored.items()}
    values.update(_IGNORED_KEYS)
    values.setdefault("UDA.MEMORY.KIND", "none")  # 0.1 had no memories
    values["UDA.TIMM.OWN_NORMALIZATION"] = False
    if "UDA.ADVERSARIAL.LR" in values:  # it was scaled like the network's rate
        factor = float(values["UDA.SOLVER.TARGET_LR_FACTOR"])
        values["UDA.ADVERSARIAL.LR"] = float(values["UDA.ADVERSARIAL.LR"]) * factor
    optimizer = values.get("UDA.SOLVER.OPTIMIZER", "adamw")
    own_network = values["MODEL.META_ARCHITECTURE"] in ("UniDAformer", "DeepLabV2")
    if optimizer == "adamw" or (optimizer == "auto" and own_network):
        values["SOLVER.CLIP_GRADIENTS.ENABLED"] = False  # only SGD read it
    return values
