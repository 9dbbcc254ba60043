# GTA5 to Rio, Rome, Taipei and Tokyo.
_BASE_: common.yaml
DATASETS:
  TRAIN: ("uda_gta5",)
  TEST:
    - uda_cross_city_rio_test
    - uda_cross_city_rome_test
    - uda_cross_city_taipei_test
    - uda_cross_city_tokyo_test
SOLVER:
  MAX_ITER: 600000
UDA:
  PROTOCOL: etm13
  TARGETS:
    - uda_cross_city_rio_train
    - uda_cross_city_rome_train
    - uda_cross_city_taipei_train
    - uda_cross_city_tokyo_train
  TEST_DOMAINS:
    - [uda_cross_city_rio_test, uda_cross_city_rio_train]
    - [uda_cross_city_rome_test, uda_cross_city_rome_train]
    - [uda_cross_city_taipei_test, uda_cross_city_taipei_train]
    - [uda_cross_city_tokyo_test, uda_cross_city_tokyo_train]
  DISTILLATION:
    WEIGHTS: (0.1, 0.01)
OUTPUT_DIR: output/etm/gta5_to_cross_city
