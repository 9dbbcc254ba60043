# Every target first builds the environment in .env/, if it is missing or out of date.
ENV := $(CURDIR)/.env
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(if $(shell command -v $(tool)),$(tool))))
# Only micromamba's `create` is sure to take a YAML file.
CREATE := $(CONDA) $(if $(filter micromamba,$(CONDA)),create,env create)
PYTHON := "$(ENV)/bin/python" -s

.PHONY: demo test lint env

demo: env
	"$(ENV)/bin/unida-d2" demo

test: env
	$(PYTHON) -m pytest -q -n auto --maxprocesses 4

lint: env
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy

env: .env/.installed

.env/.created: environment.yml
	$(if $(CONDA),,$(error micromamba, mamba or conda is needed. Get micromamba with: curl -L micro.mamba.pm/install.sh | bash))
	if [ -d "$(ENV)/conda-meta" ]; then rm -rf "$(ENV)"; fi
	$(CREATE) -y -p "$(ENV)" -f environment.yml
ifneq ($(findstring linux,$(MAKE_HOST)),)
# Load the environment's C++ library when Python starts. onnxruntime would otherwise load the
# system's, which is too old for a torch that is imported later.
	echo 'import ctypes, sys; ctypes.CDLL(sys.prefix + "/lib/libstdc++.so.6")' \
		> "$$($(PYTHON) -c 'import site; print(site.getsitepackages()[0])')/libstdcxx.pth"
endif
	touch $@

.env/.installed: .env/.created pyproject.toml setup.py
	$(PYTHON) -m pip install --quiet --root-user-action=ignore --no-build-isolation -e ".[dev]"
	touch $@
