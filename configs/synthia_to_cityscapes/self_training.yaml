# hmc.yaml without HMC.
_BASE_: hmc.yaml
UDA:
  HMC:
    STAGES: ()
OUTPUT_DIR: output/synthia_to_cityscapes/self_training
