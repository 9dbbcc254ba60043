# The ceiling: source.yaml trained on the target's own labels.
_BASE_: source.yaml
DATASETS:
  TRAIN: ("uda_cityscapes_train",)
OUTPUT_DIR: output/synthia_to_cityscapes/target_supervised
