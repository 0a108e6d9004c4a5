# The interpreter is the one that .python-version names, or else `make PYTHON=/path/to/python`.
VERSION_OF = $(shell $(1) -c 'import sys; print(*sys.version_info[:2], sep=".")' 2>/dev/null)
WANTED := $(if $(PYTHON),$(call VERSION_OF,$(PYTHON)),$(shell cat .python-version))
INTERPRETER := $(if $(PYTHON),$(shell $(PYTHON) -c 'import sys; print(sys.executable)'),$(WANTED))
$(if $(WANTED),,$(error PYTHON=$(PYTHON) does not run. Give the path of a Python interpreter))
# JetPack 6's, for the base install.
BASE_PYTHON ?= 3.10

BIN := .venv/bin
OWN_UV := .tools/uv/bin/uv
UV := $(or $(shell command -v uv),$(OWN_UV))
INSTALL := "$(UV)" pip install --quiet
export UV_COMPILE_BYTECODE ?= 1
comma := ,
OPENVINO := $(if $(filter x86_64,$(shell uname -m)),$(comma)openvino)
RTX := $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),$(comma)tensorrt-rtx)
BASE_TESTS := -m pytest --confcutdir tests/base tests/base

# $(call VENV,folder,interpreter). uv finds the interpreter, or downloads it.
VENV = "$(UV)" venv --quiet --clear --no-project --python "$(2)" $(1) || { \
	echo "error: Python $(2) was not found, and could not be downloaded. Install it with your" \
		"package manager or conda, put it on the PATH, and run make again." >&2; exit 2; }

.PHONY: demo test lint gate test-base test-jetson runs/gate-bundle

demo: .venv/demo-installed
	$(BIN)/dmcep demo --out runs/demo

# By default xdist starts with the files that have most tests, which leaves slow ones for last.
test: .venv/test-installed
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder

lint: .venv/test-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With GATE=--update, the result becomes the baseline.
gate: runs/gate-bundle
	$(BIN)/dmcep gate runs/gate-bundle --data benchmarks/frames --no-speed \
		--backend tensorrt-simulated --baseline benchmarks/demo-baseline.json $(GATE)

# The wheel, without torch, on JetPack 6's Python, NumPy and OpenCV.
test-base: runs/gate-bundle | $(filter $(OWN_UV),$(UV))
	@$(call VENV,.tools/base,$(BASE_PYTHON))
	$(INSTALL) --python .tools/base --reinstall-package dmcep -c tests/base/jetpack6.txt . pytest
	.tools/base/bin/python $(BASE_TESTS)

# The Jetson's installer and the car's commands, on emulated aarch64.
test-jetson: runs/gate-bundle
	PATH="$(CURDIR)/$(BIN):$$PATH" jetson/emulate.sh .tools/jetson
	DMCEP_TEST_VENV=.tools/jetson/venv $(BIN)/python $(BASE_TESTS) -m on_the_car

runs/gate-bundle: .venv/test-installed
	$(BIN)/python benchmarks/gated_bundle.py $@

# From /, since a version manager may refuse `python3` here until it has the version that we name.
$(OWN_UV):
	@cd / && python3 -m venv --clear "$(CURDIR)/.tools/uv" || { \
		echo "error: python3 cannot make an environment. Install python3-venv, or uv." >&2; exit 2; }
	.tools/uv/bin/pip install --quiet uv

ifneq ($(call VERSION_OF,$(BIN)/python),$(WANTED))
.PHONY: .venv/pyvenv.cfg
endif
.venv/pyvenv.cfg: | $(filter $(OWN_UV),$(UV))
	@$(call VENV,.venv,$(INTERPRETER))

.venv/demo-installed: EXTRAS := workstation$(OPENVINO)
.venv/test-installed: EXTRAS := workstation,review,ray,dev$(OPENVINO)$(RTX)
.venv/demo-installed .venv/test-installed: pyproject.toml .venv/pyvenv.cfg | $(filter $(OWN_UV),$(UV))
	$(INSTALL) --python .venv --editable ".[$(EXTRAS)]" pip
	$(BIN)/python -m compileall -q src
	touch $@
