# For `unida-d2 demo`, which sets the datasets. Nothing is downloaded: a small ResNet starts from
# random weights, and HMC uses the teacher's features.
_BASE_: resnet18_queries.yaml
MODEL:
  BACKBONE:
    NAME: build_resnet_backbone
    FREEZE_AT: 0
  RESNETS:
    DEPTH: 50
    NORM: BN
    STEM_OUT_CHANNELS: 16
    RES2_OUT_CHANNELS: 32
    WIDTH_PER_GROUP: 8
    OUT_FEATURES: [res2, res3, res4, res5]
  UNIDAFORMER:
    NUM_QUERIES: 20
    WIDTH: 64
    FEEDFORWARD_WIDTH: 128
    LOSS:
      NUM_POINTS: 1024
INPUT:
  MIN_SIZE_TRAIN: (96, 120)
  MIN_SIZE_TEST: 96
  CROP:
    SIZE: [96, 192]
SOLVER:
  BASE_LR: 0.002
  MAX_ITER: 2000
  CHECKPOINT_PERIOD: 2000
UDA:
  SOURCE_SHARE: 0.7
  SOLVER:
    BACKBONE_LR_FACTOR: 1.0
  HMC:
    FEATURES: teacher
    SHIFT_CENTROIDS: True
    CENTROID_EMA_SPAN: 0.1
    SUPERPIXEL_SIZE: 4
