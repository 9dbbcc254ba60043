# At the paper's low resolution, 512x256.
_BASE_: gta5_to_cross_city.yaml
UDA:
  FIXED_SIZE: (256, 512)
OUTPUT_DIR: output/etm/gta5_to_cross_city_low
