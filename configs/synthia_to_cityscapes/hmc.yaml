# UniDAformer: as many steps as source.yaml, the last third of them with self-training and HMC.
_BASE_: source.yaml
UDA:
  TARGETS: ("uda_cityscapes_train",)
OUTPUT_DIR: output/synthia_to_cityscapes/hmc
