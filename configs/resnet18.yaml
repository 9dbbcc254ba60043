# The fastest recipe for a CPU: ResNet-18, with restyling and self-training in the last fifth of the
# steps. Set DATASETS.TRAIN, UDA.TARGETS and OUTPUT_DIR, and DATASETS.TEST if you have a labelled test set.
_BASE_: resnet18_queries.yaml
MODEL:
  UNIDAFORMER:
    HEAD: centers
    CENTERS:
      BACKBONE_CLASSIFIER: True
UDA:
  METHODS: ("restyle", "self_training")
  # The teacher is better at rare and small things than HMC's features, so HMC changes less.
  SELF_TRAINING:
    THRESHOLD: 0.3
  HMC:
    KEEP_RADIUS: 1
    FILL_MAX_THING_PROB: 0.2
