# For your own data on a GPU: small.yaml's recipe on ResNet-50, with a wider head and larger
# pictures. Its schedule has not been run. Set the datasets as for small.yaml.
_BASE_: common.yaml
MODEL:
  UNIDAFORMER:
    NUM_QUERIES: 200
    WIDTH: 192
    NUM_HEADS: 6
    FEEDFORWARD_WIDTH: 1024
    DECODER_LAYERS: 6
    LOSS:
      NUM_POINTS: 12544
INPUT:
  MIN_SIZE_TRAIN: (512, 1280)
  MIN_SIZE_TEST: 1024
  MAX_SIZE_TEST: 2048
  CROP:
    SIZE: [512, 1024]
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0004
  MAX_ITER: 40000
  CHECKPOINT_PERIOD: 2000
UDA:
  TIMM:
    NAME: resnet50.a1_in1k
  SOLVER:
    BACKBONE_LR_FACTOR: 1.0
  HMC:
    SUPERPIXEL_SIZE: 16
    FROZEN:
      MAX_PATCHES: 8192
      CACHE_MB: 16384
