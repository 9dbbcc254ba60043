# Detectron2's PanopticFPN on ResNet-50, with the model zoo's architecture and our schedule.
# Set the datasets as for small.yaml.
VERSION: 2
SEED: 0
MODEL:
  META_ARCHITECTURE: PanopticFPN
  WEIGHTS: detectron2://ImageNetPretrained/MSRA/R-50.pkl
  MASK_ON: True
  BACKBONE: {NAME: build_resnet_fpn_backbone}
  RESNETS: {OUT_FEATURES: [res2, res3, res4, res5]}
  FPN: {IN_FEATURES: [res2, res3, res4, res5]}
  ANCHOR_GENERATOR: {SIZES: [[32], [64], [128], [256], [512]]}
  RPN:
    IN_FEATURES: [p2, p3, p4, p5, p6]
    PRE_NMS_TOPK_TRAIN: 2000
    POST_NMS_TOPK_TRAIN: 1000
    PRE_NMS_TOPK_TEST: 1000
  ROI_HEADS: {NAME: StandardROIHeads, IN_FEATURES: [p2, p3, p4, p5]}
  ROI_BOX_HEAD: {NAME: FastRCNNConvFCHead, NUM_FC: 2, POOLER_RESOLUTION: 7}
  ROI_MASK_HEAD: {NUM_CONV: 4}
  SEM_SEG_HEAD: {LOSS_WEIGHT: 0.5}
INPUT:
  MIN_SIZE_TRAIN: (640, 672, 704, 736, 768, 800)
SOLVER:
  LR_SCHEDULER_NAME: StagePolyLR
  BASE_LR: 0.02
  MAX_ITER: 90000
UDA:
  METHODS: ("restyle", "self_training")
