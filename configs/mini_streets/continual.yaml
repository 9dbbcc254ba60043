# Adapts the model that source.yaml trained to three targets in turn, each with a memory of its own.
_BASE_: hmc.yaml
DATASETS:
  TEST: ("mini_streets_day_val", "mini_streets_kitti_val", "mini_streets_fog_val", "mini_streets_night_val")
UDA:
  TARGETS: ("mini_streets_kitti_train", "mini_streets_fog_train", "mini_streets_night_train")
SOLVER:
  MAX_ITER: 1200
OUTPUT_DIR: output/mini_streets/continual
