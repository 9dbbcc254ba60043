# SYNTHIA to Cityscapes, then IDD.
_BASE_: common.yaml
DATASETS:
  TRAIN: ("uda_synthia",)
  TEST: ("uda_cityscapes_val", "uda_idd_val")
SOLVER:
  MAX_ITER: 300000
UDA:
  PROTOCOL: etm13
  TARGETS: ("uda_cityscapes_train", "uda_idd_train")
  TEST_DOMAINS:
    - [uda_cityscapes_val, uda_cityscapes_train]
    - [uda_idd_val, uda_idd_train]
OUTPUT_DIR: output/etm/synthia_to_cityscapes_idd
