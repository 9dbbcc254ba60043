# source.yaml on ResNet-50, for the speed benchmark.
_BASE_: source.yaml
UDA:
  TIMM:
    NAME: resnet50.a1_in1k
OUTPUT_DIR: output/mini_streets/source_r50
