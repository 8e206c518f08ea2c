PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 $(TEST_OPTIONS)

.PHONY: demo test test-slow test-accelerator-branch lint docs reference tutorial-figures \
	install-check benchmarks first-call gpu-census gpu-report

demo: $(VENV)/.experiments
	$(BIN)/python -m experiments.demo

test: $(VENV)/.dev
	$(PYTEST) --dist loadfile -m "not slow"

test-slow: $(VENV)/.dev
	$(PYTEST) -m slow --xla-defaults

test-accelerator-branch: $(VENV)/.dev
	$(PYTEST) --dist loadfile -m "not slow" --accelerator-branch --xla-only \
		tests/test_battery.py tests/test_engines.py tests/scorers/neighbours tests/scorers/trees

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

first-call: $(VENV)/.experiments
	$(BIN)/python -m experiments.first_call
	$(BIN)/python -m experiments.first_call.script
	$(BIN)/python -m experiments.first_call.memory

# The census needs Python 3.12 or newer, and an environment of its own.
gpu-census:
	$(MAKE) .venv-census/.census VENV=.venv-census
	.venv-census/bin/python -m experiments.gpu.census $(JOBS)

gpu-report: $(VENV)/.gpu
	$(BIN)/python -m experiments.gpu.report $(PARTS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Each extra leaves a stamp. ISLP is wanted for its data alone, so its dependencies stay out.
$(addprefix $(VENV)/.,experiments dev benchmarks census gpu): $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check $(PIP_OPTIONS) --editable ".[$*]"
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps "ISLP>=0.4"
	touch $@
