# Adapts the model that source.yaml trained. For another target, set UDA.TARGETS and DATASETS.TEST.
_BASE_: source.yaml
MODEL:
  WEIGHTS: output/mini_streets/source/model_final.pth
DATASETS:
  TEST: ("mini_streets_fog_val",)
UDA:
  TARGETS: ("mini_streets_fog_train",)
  SOURCE_ITERS: 0
SOLVER:
  MAX_ITER: 400
OUTPUT_DIR: output/mini_streets/hmc
