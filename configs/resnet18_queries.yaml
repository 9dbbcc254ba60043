# ResNet-18 under a query head, with self-training and HMC but no restyling: nearer to the paper than
# resnet18.yaml, and less accurate.
# Set DATASETS.TRAIN, UDA.TARGETS and OUTPUT_DIR, and DATASETS.TEST if you have a labelled test set.
_BASE_: common.yaml
INPUT:
  MIN_SIZE_TRAIN: (256, 480)
  MIN_SIZE_TEST: 352
  MAX_SIZE_TEST: 1280
  CROP:
    SIZE: [224, 416]
DATALOADER:
  NUM_WORKERS: 0  # on a CPU they would only take cores from the network
SOLVER:
  IMS_PER_BATCH: 4
  BASE_LR: 0.001
  MAX_ITER: 5000
  CHECKPOINT_PERIOD: 500
UDA:
  TIMM:
    NAME: resnet18.a1_in1k
  SOLVER:
    # These weights are unusually large (deviation 0.25), so they need large steps.
    # With another backbone, start from 0.1.
    BACKBONE_LR_FACTOR: 2.0
