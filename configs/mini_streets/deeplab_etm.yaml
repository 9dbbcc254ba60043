# ETM, from the model that deeplab_source.yaml trained.
_BASE_: deeplab_source.yaml
MODEL:
  WEIGHTS: output/mini_streets/deeplab_source/model_final.pth
SOLVER:
  MAX_ITER: 1200
UDA:
  TARGETS: ("mini_streets_kitti_train", "mini_streets_fog_train", "mini_streets_night_train")
  ADVERSARIAL:
    WIDTH: 16
    WEIGHTS: (0.01, 0.002)  # ten times the paper's, for a stage that is 375 times shorter
OUTPUT_DIR: output/mini_streets/deeplab_etm
