# hmc.yaml without HMC.
_BASE_: hmc.yaml
UDA:
  HMC:
    STAGES: ()
OUTPUT_DIR: output/mini_streets/self_training
