PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 $(TEST_OPTIONS)
SHARDED := not release
ACCELERATOR := $(PYTEST) --accelerator-branch --xla-only --dist loadfile \
	tests/test_battery.py tests/test_engines.py tests/scorers/neighbours tests/scorers/trees \
	tests/devices/test_card.py

.PHONY: demo test test-ci test-sharding test-accelerator-branch test-release \
	test-nnx-on-the-jax-before lint docs reference tutorial-figures install-check benchmarks \
	timings gpu-census gpu-report

demo: $(VENV)/.experiments
	$(BIN)/python -m experiments.demo

test: $(VENV)/.dev
	$(PYTEST) --dist loadfile -m "not ci and not release"

# In one run, the tests of both tiers share their programs.
test-ci: $(VENV)/.dev
	$(PYTEST) --dist loadfile -m "not release"

test-sharding: $(VENV)/.dev
	JAX_NUM_CPU_DEVICES=4 JAX_PLATFORMS=cpu $(PYTEST) tests/devices/test_sharding.py \
		-m "$(SHARDED)"

test-accelerator-branch: $(VENV)/.dev
	$(ACCELERATOR) -m "not ci and not release"

test-release: $(VENV)/.dev
	$(PYTEST) --xla-defaults --xla-only --dist loadfile -m "not release"
	$(PYTEST) --xla-defaults -m release
	$(MAKE) test-sharding SHARDED= TEST_OPTIONS="$(TEST_OPTIONS) --xla-defaults"
	$(ACCELERATOR) -m "not release"
	$(BIN)/python -c "import flax.nnx" 2>/dev/null || $(MAKE) test-nnx-on-the-jax-before

# NNX reads JAX's private names, so a new JAX can break its import until Flax follows.
test-nnx-on-the-jax-before: $(VENV)/.dev
	version=$$($(BIN)/python -c "import jax; print(jax.__version__)") && \
		$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps --upgrade \
		--target build/jax-before "jax<$$version" "jaxlib<$$version"
	PYTHONPATH=build/jax-before $(PYTEST) --xla-defaults --xla-only \
		tests/training/test_nnx.py tests/training/test_networks.py tests/training/test_stream.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --write-all docs build/docs

reference: docs

tutorial-figures: $(VENV)/.dev
	$(BIN)/python docs/_site/tutorial_figures.py

install-check:
	$(PYTHON) .ci/install_check.py

benchmarks: $(VENV)/.benchmarks
	$(BIN)/python -m experiments.benchmarks

timings: $(VENV)/.benchmarks
	$(BIN)/python -m experiments.timings "$(MACHINE)"

# The census needs Python 3.12 or newer, and an environment of its own.
gpu-census:
	$(MAKE) .venv-census/.census VENV=.venv-census
	.venv-census/bin/python -m experiments.gpu.census $(JOBS)

# It installs nothing: two CUDA builds that pip puts side by side overwrite each other's libraries.
gpu-report:
	$(PYTHON) -m experiments.gpu.report $(PARTS) $(REPORT_OPTIONS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each extra leaves a stamp. ISLP is wanted for its data alone, so its dependencies stay out.
$(addprefix $(VENV)/.,experiments dev benchmarks census): $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_OPTIONS) --editable ".[$*]"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps "ISLP>=0.4"
	touch $@
