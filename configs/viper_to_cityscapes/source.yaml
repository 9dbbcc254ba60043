# VIPER to Cityscapes, with the paper's network: the baseline that never sees the target.
_BASE_: ../detr.yaml
DATASETS:
  TRAIN: ("uda_viper_train",)
  TEST: ("uda_cityscapes_val",)
UDA:
  PROTOCOL: pq13
OUTPUT_DIR: output/viper_to_cityscapes/source
