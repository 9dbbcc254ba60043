"""Which of Detectron2's own keys `Trainer` reads. The keys under `MODEL` are the network's."""

from collections.abc import Collection

from detectron2.config import CfgNode, get_cfg

from .values import flatten, same_value

STAGE_POLY = "StagePolyLR"

READ = {
    "": "CUDNN_BENCHMARK OUTPUT_DIR SEED VERSION",
    "DATALOADER.": "NUM_WORKERS",
    "DATASETS.": "TEST TRAIN",
    "INPUT.": "FORMAT MAX_SIZE_TEST MAX_SIZE_TRAIN MIN_SIZE_TEST MIN_SIZE_TRAIN RANDOM_FLIP "
    "MIN_SIZE_TRAIN_SAMPLING CROP.ENABLED CROP.SIZE CROP.TYPE",
    "SOLVER.": "AMP.ENABLED BASE_LR BIAS_LR_FACTOR CHECKPOINT_PERIOD IMS_PER_BATCH MAX_ITER "
    "LR_SCHEDULER_NAME REFERENCE_WORLD_SIZE WEIGHT_DECAY WEIGHT_DECAY_BIAS WEIGHT_DECAY_NORM",
    "SOLVER.CLIP_GRADIENTS.": "CLIP_TYPE CLIP_VALUE ENABLED NORM_TYPE",
    "TEST.": "EVAL_PERIOD EXPECTED_RESULTS",
}
READ_BY_SGD = {"SOLVER.": "MOMENTUM NESTEROV"}
READ_BY_STOCK_SCHEDULERS = {
    "SOLVER.": "BASE_LR_END GAMMA NUM_DECAYS RESCALE_INTERVAL STEPS WARMUP_FACTOR WARMUP_ITERS "
    "WARMUP_METHOD"
}
UNREAD = {
    "": "FLOAT32_PRECISION GLOBAL.HACK VIS_PERIOD",
    "DATALOADER.": "REPEAT_SQRT REPEAT_THRESHOLD SAMPLER_TRAIN",
    "DATASETS.": "PRECOMPUTED_PROPOSAL_TOPK_TEST PRECOMPUTED_PROPOSAL_TOPK_TRAIN "
    "PROPOSAL_FILES_TEST PROPOSAL_FILES_TRAIN",
    "INPUT.": "MASK_FORMAT",
    "TEST.": "AUG.ENABLED AUG.FLIP AUG.MAX_SIZE AUG.MIN_SIZES DETECTIONS_PER_IMAGE "
    "KEYPOINT_OKS_SIGMAS PRECISE_BN.ENABLED PRECISE_BN.NUM_ITER",
}
# These are not read either. A user can only change them to False, which is what the loader does.
ALWAYS_OFF = {"DATALOADER.": "ASPECT_RATIO_GROUPING FILTER_EMPTY_ANNOTATIONS"}
_READ_BY_STAGE_POLY = {"UDA.SOLVER.": "DECAY_POWER DECAY_SHARE WARMUP_SHARE"}

# Keys that Detectron2's main branch has added since the 0.6 release, with their defaults.
NEWER_KEYS = {
    "DATALOADER.REPEAT_SQRT": True,
    "FLOAT32_PRECISION": "",
    "MODEL.ROI_BOX_HEAD.FED_LOSS_FREQ_WEIGHT_POWER": 0.5,
    "MODEL.ROI_BOX_HEAD.FED_LOSS_NUM_CLASSES": 50,
    "MODEL.ROI_BOX_HEAD.USE_FED_LOSS": False,
    "MODEL.ROI_BOX_HEAD.USE_SIGMOID_CE": False,
    "SOLVER.BASE_LR_END": 0.0,
    "SOLVER.NUM_DECAYS": 3,
    "SOLVER.RESCALE_INTERVAL": False,
}


def keys_in(*tables: dict[str, str]) -> set[str]:
    return {g + name for table in tables for g, names in table.items() for name in names.split()}


def unsupported_keys(cfg: CfgNode) -> list[str]:
    """Return the `NEWER_KEYS` that `cfg` changes and that the installed Detectron2 lacks."""
    values, installed = flatten(cfg), flatten(get_cfg())
    return [k for k, usual in NEWER_KEYS.items() if k not in installed and values[k] != usual]


def ignored_keys(
    cfg: CfgNode, defaults: CfgNode, optimizer: str, read_by_network: Collection[str]
) -> list[str]:
    """Return the keys that differ from `defaults` and have no effect on this run."""
    poly = cfg.SOLVER.LR_SCHEDULER_NAME == STAGE_POLY
    unread = keys_in(
        UNREAD,
        READ_BY_STOCK_SCHEDULERS if poly else _READ_BY_STAGE_POLY,
        {} if optimizer == "sgd" else READ_BY_SGD,
    )
    values, usual = flatten(cfg), flatten(defaults)
    return sorted(k for k in unread - set(read_by_network) if not same_value(values[k], usual[k]))
