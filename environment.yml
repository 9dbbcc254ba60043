# What `make` takes from conda-forge: Detectron2, and what must match its build. The solver picks
# the CUDA builds where it finds an NVIDIA driver. pip adds the rest, from pyproject.toml.
channels:
  - conda-forge
dependencies:
  - python>=3.13
  - detectron2
  - torchvision
  - pip
  - setuptools<82  # detectron2.model_zoo imports pkg_resources
