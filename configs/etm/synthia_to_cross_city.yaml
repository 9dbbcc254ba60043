# SYNTHIA to Rio, Rome, Taipei and Tokyo.
_BASE_: gta5_to_cross_city.yaml
DATASETS:
  TRAIN: ("uda_synthia",)
OUTPUT_DIR: output/etm/synthia_to_cross_city
