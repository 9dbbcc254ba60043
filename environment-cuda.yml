# For a machine with an NVIDIA driver for CUDA 12: make env ENVIRONMENT=environment-cuda.yml
# (delete .env/ first, if there is one).
# It has not been tried on a GPU.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6=cuda*
  - pytorch=*=cuda*
  - torchvision
  - py-opencv=*=headless*
  - timm>=1.0.20
  - scipy
  - tqdm
  - pip
