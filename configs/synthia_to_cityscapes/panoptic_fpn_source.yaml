# The paper's two-branch network, as Detectron2's PanopticFPN on ResNet-101, on the source alone.
_BASE_: ../panoptic_fpn.yaml
DATASETS:
  TRAIN: ("uda_synthia",)
  TEST: ("uda_cityscapes_val",)
INPUT:
  MIN_SIZE_TRAIN: (640, 1024)
  MIN_SIZE_TRAIN_SAMPLING: range
  MAX_SIZE_TRAIN: 2048
  MIN_SIZE_TEST: 1024
  MAX_SIZE_TEST: 2048
  CROP:
    ENABLED: True
    TYPE: absolute
    SIZE: [512, 1024]
MODEL:
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-101.pkl
  RESNETS:
    DEPTH: 101
  PANOPTIC_FPN:
    COMBINE:
      STUFF_AREA_LIMIT: 1024  # poles and signs are small
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.01
  MAX_ITER: 60000
UDA:
  PROTOCOL: pq16
  SOURCE_SHARE: 0.67
  HMC:
    SUPERPIXEL_SIZE: 16
    FROZEN:
      MAX_PATCHES: 8192
OUTPUT_DIR: output/synthia_to_cityscapes/panoptic_fpn_source
