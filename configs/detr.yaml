# The paper's network, DETR panoptic on ResNet-50, for a GPU. Set the datasets as for small.yaml.
_BASE_: common.yaml
MODEL:
  UNIDAFORMER:
    HEAD: detr
    WIDTH: 256
    NUM_HEADS: 8
    FEEDFORWARD_WIDTH: 2048
    DECODER_LAYERS: 6
    DROPOUT: 0.1
    SCORE_THRESHOLD: 0.85
    MASK_THRESHOLD: 0.5  # the focal loss leaves even good masks unsure
    DETR:
      PRETRAINED: facebook/detr-resnet-50
    LOSS:
      NUM_POINTS: 12544
      CLASS: 1.0
      MASK: 1.0
      DICE: 1.0
      DENSE: 0.2
INPUT:
  MIN_SIZE_TRAIN: (512, 1024)
  MIN_SIZE_TEST: 800
  MAX_SIZE_TEST: 1600
  CROP:
    SIZE: [512, 1024]
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0001
  WEIGHT_DECAY: 0.0001
  MAX_ITER: 60000
UDA:
  SOURCE_SHARE: 0.67
  TIMM:
    NAME: resnet50.a1_in1k
    PRETRAINED: False  # the detector brings the backbone's weights
    FROZEN_NORM: True
  SOLVER:
    BACKBONE_LR_FACTOR: 0.1
    CLIP_NORM: 0.1
  HMC:
    SUPERPIXEL_SIZE: 16
    FROZEN:
      MAX_PATCHES: 8192
