# MC-PanDA's recipe (Martinović et al., ECCV 2024), with MC-PanDA++'s thresholds per class.
_BASE_: self_training.yaml
UDA:
  COLOUR:
    TARGET_SHARE: 1.0
    STRENGTH: 0.8
  SELF_TRAINING:
    THRESHOLD: 0.8
    PASTE_SHARE: 0.5
    CONFIDENCE_WEIGHTS: True
    POINT_THRESHOLD: 0.8
OUTPUT_DIR: output/mini_streets/mc_panda
