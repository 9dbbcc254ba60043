# ETM's network, cut down for a CPU: ResNet-18 at stride 16, on crops. A source stage comes first,
# since 400 steps a target are too few to start from ImageNet as the paper does.
_BASE_: ../etm/common.yaml
MODEL:
  DEEPLABV2:
    OUTPUT_STRIDE: 16
DATASETS:
  TRAIN: ("mini_streets_day_train",)
  TEST: ("mini_streets_day_val", "mini_streets_kitti_val", "mini_streets_fog_val", "mini_streets_night_val")
INPUT:
  MIN_SIZE_TRAIN: (192, 256)
  MIN_SIZE_TEST: 224
  RANDOM_FLIP: horizontal
  CROP:
    ENABLED: True
    SIZE: [160, 256]
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  BASE_LR: 0.001
  MAX_ITER: 1500
  CHECKPOINT_PERIOD: 500
UDA:
  FIXED_SIZE: ()
  RARE_CLASS_SHARE: 0.5
  TIMM:
    NAME: resnet18.a1_in1k
  SOLVER:
    OPTIMIZER: adamw  # SGD hardly moves these weights, whose deviation is 0.25
    BACKBONE_LR_FACTOR: 1.0
    TARGET_LR_FACTOR: 0.2
    WARMUP_SHARE: 0.05
    DECAY_SHARE: 1.0
OUTPUT_DIR: output/mini_streets/deeplab_source
