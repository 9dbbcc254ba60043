# The source stage of small.yaml.
_BASE_: ../small.yaml
DATASETS:
  TRAIN: ("mini_streets_day_train",)
  TEST: ("mini_streets_day_val", "mini_streets_fog_val", "mini_streets_night_val", "mini_streets_kitti_val")
SOLVER:
  MAX_ITER: 5000
OUTPUT_DIR: output/mini_streets/best_source
