# What every config shares: UniDAformer on a timm backbone, trained on random crops.
VERSION: 2
SEED: 0
MODEL:
  META_ARCHITECTURE: UniDAformer
  BACKBONE:
    NAME: build_unida_timm_backbone
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN_SAMPLING: range
  MAX_SIZE_TRAIN: 4096
  CROP:
    ENABLED: True
    TYPE: absolute
SOLVER:
  LR_SCHEDULER_NAME: StagePolyLR
  WEIGHT_DECAY: 0.05
