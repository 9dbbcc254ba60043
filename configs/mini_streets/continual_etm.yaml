# continual.yaml with ETM's method in place of ours.
_BASE_: continual.yaml
UDA:
  METHODS: ("dha", "distillation")
  MEMORY:
    KIND: etm
  # deeplab_etm.yaml's factors, times the 5 that the dense head's own loss has here.
  ADVERSARIAL:
    WIDTH: 16
    WEIGHTS: (0.05,)
    LR: 0.0008
  DISTILLATION:
    WEIGHTS: (1.0,)
OUTPUT_DIR: output/mini_streets/continual_etm
