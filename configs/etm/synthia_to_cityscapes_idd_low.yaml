# At the paper's low resolution, 512x256.
_BASE_: synthia_to_cityscapes_idd.yaml
UDA:
  FIXED_SIZE: (256, 512)
OUTPUT_DIR: output/etm/synthia_to_cityscapes_idd_low
