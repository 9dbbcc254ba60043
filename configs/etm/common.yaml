# ETM as published: DeepLab-v2 on ResNet-101, one source and one target image of 1024x512 a step,
# 150,000 steps a target, and no source stage. docs/continual.md has the ablations.
_BASE_: ../common.yaml
SEED: 1338
MODEL:
  META_ARCHITECTURE: DeepLabV2
INPUT:
  RANDOM_FLIP: none
  CROP:
    ENABLED: False
SOLVER:
  IMS_PER_BATCH: 2
  BASE_LR: 0.0025
  WEIGHT_DECAY: 0.0005
UDA:
  METHODS: ("dha", "distillation")
  MEMORY:
    KIND: etm
  SOURCE_ITERS: 0
  RARE_CLASS_SHARE: 0.0
  FIXED_SIZE: (512, 1024)
  SEPARATE_PASSES: True
  TIMM:
    NAME: resnet101.tv_in1k
  SOLVER:
    OPTIMIZER: sgd
    BACKBONE_LR_FACTOR: 0.1
    TARGET_LR_FACTOR: 1.0
    LATER_HEAD_LR_FACTOR: 0.1
    WARMUP_SHARE: 0.0
    DECAY_SHARE: 0.75
    FREEZE_NORM_ON_TARGETS: False
