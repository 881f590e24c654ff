# Every target sets up what it needs, in .venv/ and build/. See CONTRIBUTING.md.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/dev
# More for pip to install beside the dependency groups, such as torch==2.10.*
PACKAGES ?=
# Passed on to the example, the benchmark or pytest.
ARGS ?=

BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
SOURCES := CMakeLists.txt pyproject.toml \
	$(shell find cmake python reduce torch_ops -type f -not -name '*.pyc')

.PHONY: example test test-full test-oldest-torch bench lint format install clean
.NOTPARALLEL:
.SECONDARY:

example: install $(VENV)/.group-example
	$(BIN)/python examples/linear_potential/fit.py $(ARGS)

test: MARKS = not slow
test-slow: MARKS = slow
.PHONY: test-cpp test-slow
test: test-cpp
test test-slow: install $(VENV)/.group-test
	$(BIN)/python -m pytest -m '$(MARKS)' $(ARGS)

test-cpp: install
	scripts/get-catch2
	$(BIN)/cmake $(BUILD) -DKEYREDUCE_TESTS=ON --log-level=WARNING
	$(BIN)/cmake --build $(BUILD)
	$(BIN)/ctest --test-dir $(BUILD) --output-on-failure --no-tests=error

test-full: test test-slow test-oldest-torch

test-oldest-torch:
	$(MAKE) test VENV=build/oldest/venv BUILD=build/oldest/dev PACKAGES='torch==2.10.*'

bench: install $(VENV)/.group-bench
	$(BIN)/python benchmarks/keyed.py $(ARGS)

lint: $(VENV)/.group-lint $(VENV)/.group-test $(VENV)/.group-bench
	scripts/get-catch2
	scripts/lint

format: $(VENV)/.group-lint
	scripts/lint --format

install: $(VENV)/.installed

clean:
	rm -rf build

$(VENV)/.installed: $(SOURCES) $(VENV)/.group-build
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps --force-reinstall . \
		--config-settings=build-dir=$(BUILD) $(INSTALL_SETTINGS)
	touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group build --group $* $(foreach p,$(PACKAGES),'$(p)')
	touch $@

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@
