# Adapts the model that panoptic_fpn_source.yaml trained, with restyling, self-training and HMC.
_BASE_: panoptic_fpn_source.yaml
MODEL:
  WEIGHTS: output/mini_streets/panoptic_fpn_source/model_final.pth
DATASETS:
  TEST: ("mini_streets_fog_val",)
UDA:
  TARGETS: ("mini_streets_fog_train",)
  SOURCE_ITERS: 0
SOLVER:
  MAX_ITER: 200
OUTPUT_DIR: output/mini_streets/panoptic_fpn_hmc
