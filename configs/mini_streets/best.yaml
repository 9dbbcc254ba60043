# Adapts the model that best_source.yaml trained. For another target, set UDA.TARGETS and DATASETS.TEST.
_BASE_: best_source.yaml
MODEL:
  WEIGHTS: output/mini_streets/best_source/model_final.pth
DATASETS:
  TEST: ("mini_streets_fog_val",)
UDA:
  TARGETS: ("mini_streets_fog_train",)
  SOURCE_ITERS: 0
SOLVER:
  MAX_ITER: 100
OUTPUT_DIR: output/mini_streets/best
