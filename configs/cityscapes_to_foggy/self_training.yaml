# hmc.yaml without HMC.
_BASE_: hmc.yaml
UDA:
  HMC:
    STAGES: ()
OUTPUT_DIR: output/cityscapes_to_foggy/self_training
