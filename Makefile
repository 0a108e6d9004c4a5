PYTHON ?= python3
BIN := .venv/bin
comma := ,
OPENVINO := $(if $(filter x86_64,$(shell uname -m)),$(comma)openvino)
RTX := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(comma)tensorrt-rtx)

.PHONY: demo test lint gate

demo: .venv/demo-installed
	$(BIN)/dmcep demo --out runs/demo

test: .venv/test-installed
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With GATE=--update, the result becomes the baseline.
gate: .venv/test-installed
	$(BIN)/python benchmarks/gated_bundle.py runs/gate-bundle
	$(BIN)/dmcep gate runs/gate-bundle --data benchmarks/frames --no-speed \
		--backend tensorrt-simulated --baseline benchmarks/demo-baseline.json $(GATE)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/demo-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[workstation$(OPENVINO)]"
	touch $@

.venv/test-installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e ".[workstation,dev$(OPENVINO)$(RTX)]"
	touch $@
