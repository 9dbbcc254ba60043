# The ceiling: source.yaml trained on the target's own labels.
_BASE_: source.yaml
DATASETS:
  TRAIN: ("uda_foggy_cityscapes_train",)
OUTPUT_DIR: output/cityscapes_to_foggy/target_supervised
