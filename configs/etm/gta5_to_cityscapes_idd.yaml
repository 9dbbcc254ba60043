# GTA5 to Cityscapes, then IDD.
_BASE_: common.yaml
DATASETS:
  TRAIN: ("uda_gta5",)
  TEST: ("uda_cityscapes_val", "uda_idd_val")
SOLVER:
  MAX_ITER: 300000
UDA:
  PROTOCOL: etm18
  TARGETS: ("uda_cityscapes_train", "uda_idd_train")
  TEST_DOMAINS:
    - [uda_cityscapes_val, uda_cityscapes_train]
    - [uda_idd_val, uda_idd_train]
OUTPUT_DIR: output/etm/gta5_to_cityscapes_idd
