# hmc.yaml with HMC as its paper prints it. On this small network, training collapses.
_BASE_: hmc.yaml
MODEL:
  UNIDAFORMER:
    MASK_DECODER:
      BACKBONE_FEATURES: True
UDA:
  HMC:
    FEATURES: teacher
    DISTANCE: l1
    CENTROIDS_FROM: target
    CENTROID_EMA_SPAN: 0.25
    POOL: features
    GROW: union
    KEEP_SHARE: 0.5
    FILL: False
OUTPUT_DIR: output/mini_streets/paper
