# As many steps as panoptic_fpn_source.yaml, the last third of them with self-training and HMC.
_BASE_: panoptic_fpn_source.yaml
UDA:
  METHODS: ("self_training",)  # as in the paper, without restyling
  TARGETS: ("uda_cityscapes_train",)
OUTPUT_DIR: output/synthia_to_cityscapes/panoptic_fpn_hmc
