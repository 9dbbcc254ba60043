# For a machine with an NVIDIA driver for CUDA 12: make env ENVIRONMENT=environment-cuda.yml
# (delete .env/ first, if there is one).
# It is untested: it has never been installed.
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - detectron2=0.6=cuda*
  - pytorch=*=cuda*
  - torchvision
  - py-opencv=*=headless*
  - timm>=1.0.20
  - scipy
  - tqdm
  - pip
