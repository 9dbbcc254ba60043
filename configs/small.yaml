# For your own data on a CPU: DINOv2-S beside the first half of ResNet-18.
# Set DATASETS.TRAIN, UDA.TARGETS and OUTPUT_DIR, and DATASETS.TEST if you have a labelled test set.
_BASE_: resnet18.yaml
INPUT:
  MIN_SIZE_TRAIN: (288, 544)
  MIN_SIZE_TEST: 416
  MAX_SIZE_TEST: 1408
UDA:
  VIT:
    NAME: vit_small_patch14_dinov2.lvd142m
    FROZEN_SHARE: 0.5
  COLOUR:
    SOURCE_SHARE: 0.6
    TARGET_SHARE: 0.6
  EMA_SPAN: 1.0  # a third of the result is still the model from before self-training
