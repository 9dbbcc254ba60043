# Cityscapes to Foggy Cityscapes, with the paper's network: the baseline that never sees the target.
_BASE_: ../detr.yaml
DATASETS:
  TRAIN: ("uda_cityscapes_train",)
  TEST: ("uda_foggy_cityscapes_val",)
UDA:
  PROTOCOL: pq16
OUTPUT_DIR: output/cityscapes_to_foggy/source
