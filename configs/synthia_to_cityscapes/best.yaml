# SYNTHIA to Cityscapes, with our recipe for a GPU.
_BASE_: ../base.yaml
DATASETS:
  TRAIN: ("uda_synthia",)
  TEST: ("uda_cityscapes_val",)
UDA:
  TARGETS: ("uda_cityscapes_train",)
  PROTOCOL: pq16
OUTPUT_DIR: output/synthia_to_cityscapes/best
