# The CPU environment that `make` builds in .env/.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - detectron2=0.6=cpu*
  - pytorch=2.10=cpu_mkl*
  - torchvision
  - py-opencv=*=headless*
  - timm>=1.0.20
  - scipy
  - tqdm
  - pip
  # Tests, checks and benchmarks
  - pytest
  - hypothesis
  - scikit-image
  - threadpoolctl
  - ruff
  - mypy
