# hmc.yaml without HMC.
_BASE_: hmc.yaml
UDA:
  HMC:
    STAGES: ()
OUTPUT_DIR: output/viper_to_cityscapes/self_training
