# VIPER to Cityscapes, with our recipe for a GPU.
_BASE_: ../base.yaml
DATASETS:
  TRAIN: ("uda_viper_train",)
  TEST: ("uda_cityscapes_val",)
UDA:
  TARGETS: ("uda_cityscapes_train",)
  PROTOCOL: pq13
OUTPUT_DIR: output/viper_to_cityscapes/best
