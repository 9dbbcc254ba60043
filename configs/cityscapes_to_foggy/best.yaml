# Cityscapes to Foggy Cityscapes, with our recipe for a GPU.
_BASE_: ../base.yaml
DATASETS:
  TRAIN: ("uda_cityscapes_train",)
  TEST: ("uda_foggy_cityscapes_val",)
UDA:
  TARGETS: ("uda_foggy_cityscapes_train",)
  PROTOCOL: pq16
OUTPUT_DIR: output/cityscapes_to_foggy/best
