PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
QUANTISERS := .venv/quantisers
PYTEST := $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal --durations 15

.PHONY: demo test test-all lint reference install-test gpu-check

demo: $(INSTALLED)
	$(BIN)/tersest find "The capital of France is Paris." --budget 30000

test: $(INSTALLED)
	$(PYTEST) -m "not (slow or real)"

test-all: test
	$(PYTEST) -m "slow or real"

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

gpu-check: $(QUANTISERS)
	PYTHONPATH=$(QUANTISERS) $(BIN)/python benchmarks/gpu_check.py
	PYTHONPATH=$(QUANTISERS) $(BIN)/pytest -q tests/test_quantised.py tests/test_cuda_attention.py

# Kept apart, since transformers and peft import them whenever they can, which slows every start.
$(QUANTISERS): $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --no-deps --upgrade --target $@ bitsandbytes torchao
	touch $@

# The command reference, the keywords for editors, the table of architectures, and additions to the pin of the public surface.
reference: $(INSTALLED)
	$(BIN)/python tests/command_reference.py
	$(BIN)/python tests/keyword_stub.py
	$(BIN)/python tests/surface.py
	$(BIN)/python tests/architectures.py

install-test: $(INSTALLED)
	.ci/install-test

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
