_BASE_: ../resnet18_queries.yaml
DATASETS:
  TRAIN: ("mini_streets_day_train",)
  TEST: ("mini_streets_day_val", "mini_streets_fog_val", "mini_streets_night_val", "mini_streets_kitti_val")
SOLVER:
  MAX_ITER: 4000
OUTPUT_DIR: output/mini_streets/source
