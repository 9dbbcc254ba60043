# ETM, from the model that deeplab_source.yaml trained.
_BASE_: deeplab_source.yaml
MODEL:
  WEIGHTS: output/mini_streets/deeplab_source/model_final.pth
INPUT:
  CROP:
    SIZE: [128, 224]
SOLVER:
  MAX_ITER: 1200
UDA:
  TARGETS: ("mini_streets_kitti_train", "mini_streets_fog_train", "mini_streets_night_train")
  # Left running, as in the paper, BatchNorm's statistics outweigh all else in so short a stage.
  SEPARATE_PASSES: False
  SOLVER:
    FREEZE_NORM_ON_TARGETS: True
  ADVERSARIAL:
    WIDTH: 16
    # A stage is 375 times shorter than the paper's. At its rate, the discriminators stay at chance.
    WEIGHTS: (0.01, 0.002)
    LR: 0.0008
OUTPUT_DIR: output/mini_streets/deeplab_etm
