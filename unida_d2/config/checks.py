"""Refuses values that would otherwise fail, or silently do nothing, in the middle of a run."""

from detectron2.config import CfgNode

from ..utils.errors import UserError, check_choice
from .migrate import RENAMED_KEYS
from .stock_keys import keys_in, unsupported_keys
from .values import flatten

_POSITIVE = {
    "INPUT.": "MAX_SIZE_TRAIN MAX_SIZE_TEST",
    "MODEL.UNIDAFORMER.": "NUM_QUERIES WIDTH NUM_HEADS DECODER_LAYERS DUPLICATE_IOU "
    "LOSS.NUM_POINTS CENTERS.MAX_THINGS",
    "SOLVER.": "MAX_ITER IMS_PER_BATCH BASE_LR",
    "UDA.": "SOLVER.CLIP_NORM MEMORY.ROUTER_IMAGES ADVERSARIAL.WIDTH DISTILLATION.TEMPERATURE "
    "RESTYLE.IMAGES CRST.IMAGES ALIGNMENT.WIDTH",
    "UDA.HMC.": "CENTROID_IMAGES SUPERPIXEL_SIZE COMPACTNESS FROZEN.WIDTH FROZEN.MAX_PATCHES",
}
_NOT_NEGATIVE = {
    "DATALOADER.": "NUM_WORKERS",
    "UDA.": "IMS_PER_PASS KEEP_CHECKPOINTS EMA_SPAN HMC.KEEP_RADIUS SOLVER.TARGET_LR_FACTOR",
}
_FROM_0_TO_1 = {
    "MODEL.UNIDAFORMER.": "SCORE_THRESHOLD OVERLAP_THRESHOLD MASK_THRESHOLD DROPOUT "
    "DENSE_VOTE_WEIGHT DUPLICATE_IOU "
    "CENTERS.STUFF_THRESHOLD CENTERS.DUPLICATE_IOU",
    "UDA.": "SOURCE_SHARE RARE_CLASS_SHARE MEMORY.SHARE FDA.BETA VIT.FROZEN_SHARE VIT.LAYER_DECAY "
    "SOLVER.WARMUP_SHARE SOLVER.DECAY_SHARE HMC.KEEP_SHARE HMC.FILL_MAX_THING_PROB",
    "UDA.COLOUR.": "SOURCE_SHARE TARGET_SHARE STRENGTH",
    "UDA.SELF_TRAINING.": "THRESHOLD PASTE_SHARE PASTE_LABELLED_SHARE POINT_THRESHOLD MAX_WAIT",
    "UDA.RESTYLE.": "SHARE",
}


def check_values(cfg: CfgNode) -> None:
    values = flatten(cfg)
    for key in RENAMED_KEYS.keys() & values.keys():  # Python can assign a key that does not exist
        raise UserError(f"{key} is now called {RENAMED_KEYS[key]}")
    for key in unsupported_keys(cfg):
        raise UserError(f"{key} needs a Detectron2 that is newer than the installed one")
    for key in sorted(keys_in(_POSITIVE)):
        if not values[key] > 0:
            raise UserError(f"{key} must be above 0")
    for key in sorted(keys_in(_NOT_NEGATIVE)):
        if not values[key] >= 0:
            raise UserError(f"{key} must not be below 0")
    for key in sorted(keys_in(_FROM_0_TO_1)):
        if not 0 <= values[key] <= 1:
            raise UserError(f"{key} must be between 0 and 1")
    check_choice("UDA.PRECISION", cfg.UDA.PRECISION, ("auto", "float32", "bfloat16"))
    check_choice("UDA.SOLVER.OPTIMIZER", cfg.UDA.SOLVER.OPTIMIZER, ("auto", "adamw", "sgd"))
    check_choice("UDA.MEMORY.KIND", cfg.UDA.MEMORY.KIND, ("auto", "isolated", "etm", "none"))
    if cfg.SOLVER.AMP.ENABLED and cfg.UDA.PRECISION == "float32":
        raise UserError("SOLVER.AMP.ENABLED asks for mixed precision, but UDA.PRECISION is float32")
    if any(not isinstance(p, list | tuple) or len(p) != 2 for p in cfg.UDA.TEST_DOMAINS):
        raise UserError("UDA.TEST_DOMAINS takes pairs of a test set and its domain")
    shares = cfg.UDA.CRST.SHARES
    if not shares or not all(isinstance(s, int | float) and 0 < s <= 1 for s in shares):
        raise UserError("UDA.CRST.SHARES takes one share above 0, and up to 1, for each round")
    if not cfg.OUTPUT_DIR:
        raise UserError("OUTPUT_DIR is empty: name a folder")
