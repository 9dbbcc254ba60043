# SYNTHIA to Cityscapes, with the paper's network: the baseline that never sees the target.
_BASE_: ../detr.yaml
DATASETS:
  TRAIN: ("uda_synthia",)
  TEST: ("uda_cityscapes_val",)
UDA:
  PROTOCOL: pq16
OUTPUT_DIR: output/synthia_to_cityscapes/source
