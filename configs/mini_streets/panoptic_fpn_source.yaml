# Detectron2's own PanopticFPN on its ResNet-18, with narrow heads so that it trains on a CPU.
_BASE_: ../panoptic_fpn.yaml
MODEL:
  WEIGHTS: timm://resnet18.a1_in1k
  PIXEL_MEAN: [123.675, 116.28, 103.53]
  PIXEL_STD: [58.395, 57.12, 57.375]
  BACKBONE:
    FREEZE_AT: 0
  RESNETS:
    DEPTH: 18
    RES2_OUT_CHANNELS: 64
    NORM: BN
  FPN:
    OUT_CHANNELS: 64
    NORM: BN
  ANCHOR_GENERATOR:
    SIZES: [[16], [32], [64], [128], [256]]
  RPN:
    PRE_NMS_TOPK_TRAIN: 200
    POST_NMS_TOPK_TRAIN: 200
    PRE_NMS_TOPK_TEST: 200
    POST_NMS_TOPK_TEST: 100
  ROI_HEADS:
    BATCH_SIZE_PER_IMAGE: 48
  ROI_BOX_HEAD:
    FC_DIM: 256
    POOLER_SAMPLING_RATIO: 1
  ROI_MASK_HEAD:
    NUM_CONV: 2
    CONV_DIM: 64
    POOLER_SAMPLING_RATIO: 1
  SEM_SEG_HEAD:
    CONVS_DIM: 64
    LOSS_WEIGHT: 1.0
  PANOPTIC_FPN:
    COMBINE:
      STUFF_AREA_LIMIT: 256
DATASETS:
  TRAIN: ("mini_streets_day_train",)
  TEST: ("mini_streets_day_val", "mini_streets_fog_val", "mini_streets_night_val", "mini_streets_kitti_val")
INPUT:
  FORMAT: RGB
  MIN_SIZE_TRAIN: (240, 400)
  MIN_SIZE_TRAIN_SAMPLING: range
  MAX_SIZE_TRAIN: 4096
  MIN_SIZE_TEST: 320
  MAX_SIZE_TEST: 1280
  CROP:
    ENABLED: True
    TYPE: absolute
    SIZE: [192, 352]
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  WEIGHT_DECAY: 0.05
  MAX_ITER: 1500
  CHECKPOINT_PERIOD: 200
UDA:
  SOLVER:
    OPTIMIZER: adamw
OUTPUT_DIR: output/mini_streets/panoptic_fpn_source
