# For your own data on a GPU: small.yaml's recipe on DINOv2-B, with a wider head and larger
# pictures. It has never been run in full. Set the datasets as for small.yaml.
_BASE_: small.yaml
MODEL:
  UNIDAFORMER:
    NUM_QUERIES: 200
    WIDTH: 192
    NUM_HEADS: 8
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
DATALOADER:
  NUM_WORKERS: 4
SOLVER:
  IMS_PER_BATCH: 8
  BASE_LR: 0.0004
  MAX_ITER: 40000
  CHECKPOINT_PERIOD: 2000
UDA:
  VIT:
    NAME: vit_base_patch14_dinov2.lvd142m
    FROZEN_SHARE: 0.25
  HMC:
    SUPERPIXEL_SIZE: 16
    FROZEN:
      MAX_PATCHES: 8192
      CACHE_MB: 16384
