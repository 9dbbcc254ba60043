# ResNet-18 under the query head, which is the paper's kind of network, and without restyling.
_BASE_: ../resnet18.yaml
MODEL:
  UNIDAFORMER:
    HEAD: mask_decoder
DATASETS:
  TRAIN: ("mini_streets_day_train",)
  TEST: ("mini_streets_day_val", "mini_streets_fog_val", "mini_streets_night_val", "mini_streets_kitti_val")
UDA:
  METHODS: ("self_training",)
  SELF_TRAINING:
    MAX_WAIT: 0.0
SOLVER:
  MAX_ITER: 4000
OUTPUT_DIR: output/mini_streets/source
