# Shows on a CPU that the paper's network learns: `benchmarks/accuracy.py --detr` gives it a few images.
_BASE_: ../detr.yaml
MODEL:
  UNIDAFORMER:
    DROPOUT: 0.0
    SCORE_THRESHOLD: 0.5
    LOSS:
      NUM_POINTS: 4096
      MASK: 20.0
      DICE: 10.0
DATASETS:
  TRAIN: ("mini_streets_day_train",)
INPUT:
  MIN_SIZE_TRAIN: (256,)
  MIN_SIZE_TEST: 256
  RANDOM_FLIP: none
DATALOADER:
  NUM_WORKERS: 0
SOLVER:
  IMS_PER_BATCH: 1
  BASE_LR: 0.0004
  MAX_ITER: 1000
UDA:
  SOLVER:
    BACKBONE_LR_FACTOR: 0.03
    DECAY_POWER: 0.7
  HMC:
    SUPERPIXEL_SIZE: 8
OUTPUT_DIR: output/mini_streets/detr_overfit
