# Every target sets up what it needs, in .venv/ and build/. See CONTRIBUTING.md.

PYTHON ?= python3
VENV ?= .venv
BUILD ?= build/dev
# More for pip to install beside the dependency groups, such as torch==2.10.*
PACKAGES ?=
# Installs what PyPI lacks. conda and mamba work too.
CONDA ?= micromamba
# Passed on to the example, the benchmark, pytest or scripts/gpu.
ARGS ?=
# How long each fuzzer runs.
FUZZ_SECONDS ?= 30
# The minor versions of torch that `make wheel` serves.
TORCHES ?= 2.10 2.16
# Which tests pytest runs.
MARKS ?= not slow
# How many processes pytest uses. 0 runs the tests in its own.
WORKERS ?= auto

BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# Code that no GPU here can run is compiled for one architecture only.
ifeq ($(shell nvidia-smi --list-gpus 2>/dev/null | grep '^GPU'),)
export TORCH_CUDA_ARCH_LIST ?= 9.0
endif
# SevenNet and NequIP share an environment. MACE has its own, because it pins an older e3nn.
POTENTIALS ?= $(VENV)/potentials
# The tests of one file share a process, and so their fixtures. Every process keeps all its threads,
# which must therefore sleep when they wait.
pytest_in = OMP_WAIT_POLICY=passive $(1)/bin/python -m pytest -m '$(MARKS)' \
	--numprocesses=$(WORKERS) --maxprocesses=8 --dist=loadfile
CORES := $(shell getconf _NPROCESSORS_ONLN)
SOURCES := CMakeLists.txt pyproject.toml \
	$(shell find cmake python reduce spmm torch_ops -type f -not -name '*.pyc')

.PHONY: example example-md example-relax example-links example-dynamics test test-potentials test-cpp test-python test-emulated test-full \
	test-architectures test-oldest-torch test-engines test-gpu-rehearsal test-sanitizers \
	test-aarch64 test-macos-syntax test-wheel test-torch-scatter \
	test-tidy build-tests bench bench-peers lint format install wheel clean
.NOTPARALLEL:
.SECONDARY:

example: install $(VENV)/.group-example
	$(BIN)/python examples/linear_potential/fit.py $(ARGS)

example-md: install $(POTENTIALS)/sevenn/.ready
	$(POTENTIALS)/sevenn/bin/python examples/potentials/md.py $(ARGS)

# Freezes SevenNet-0, and relaxes a structure with it from a C++ program that links no torch.
example-relax: install $(POTENTIALS)/sevenn/.ready
	$(BIN)/cmake -S examples/relax -B build/relax -G Ninja --log-level=WARNING -DCMAKE_PREFIX_PATH="$$( \
		$(BIN)/python -c 'import keyreduce_runtime; print(keyreduce_runtime.cmake_prefix_path)')"
	$(BIN)/cmake --build build/relax
	$(POTENTIALS)/sevenn/bin/python -W ignore -c "import keyreduce; keyreduce.enable_torchscript(); \
		from sevenn.calculator import SevenNetCalculator; \
		keyreduce.freeze(SevenNetCalculator('7net-0')).save('build/relax/sevennet.safetensors')"
	build/relax/relax build/relax/sevennet.safetensors

example-links: install $(VENV)/.group-example
	$(BIN)/python examples/link_prediction/train.py $(ARGS)

# Trains a potential, and runs it from a C++ program that finds keyreduce in the installed package.
example-dynamics: install $(VENV)/.group-example
	$(BIN)/python examples/message_passing/train_potential.py --package --output build/potential $(ARGS)
	$(BIN)/cmake -S examples/dynamics -B build/dynamics -G Ninja --log-level=WARNING \
		-DCMAKE_PREFIX_PATH="$$($(BIN)/python -c \
		'import keyreduce, vesin; print(keyreduce.cmake_prefix_path, *vesin.__path__, sep=";")')"
	$(BIN)/cmake --build build/dynamics
	rm -f build/potential/trajectory.xyz
	build/dynamics/dynamics $(addprefix build/potential/,potential.pt2 start.xyz trajectory.xyz)

test: test-cpp test-python test-emulated test-potentials

test-python: install $(VENV)/.group-test
	$(call pytest_in,$(VENV)) $(ARGS)

# `accelerate` on the real SevenNet, NequIP and MACE. Each environment skips what it lacks.
POTENTIAL_TESTS := tests/python/potentials
test-potentials: install $(POTENTIALS)/sevenn/.ready $(POTENTIALS)/mace/.ready
	$(call pytest_in,$(POTENTIALS)/sevenn) $(POTENTIAL_TESTS) $(ARGS)
	$(call pytest_in,$(POTENTIALS)/mace) $(POTENTIAL_TESTS) $(ARGS)

# `accelerate` on earlier versions of two packages, whose layers differ from today's.
.PHONY: test-older-potentials
OLDER := $(POTENTIALS)/older
test-older-potentials: install $(POTENTIALS)/sevenn/.ready $(POTENTIALS)/mace/.ready
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(OLDER) --group older
	PYTHONPATH=$(OLDER) $(POTENTIALS)/sevenn/bin/python -m pytest tests/older_potentials -k nequip
	PYTHONPATH=$(OLDER) $(POTENTIALS)/mace/bin/python -m pytest tests/older_potentials -k mace

# The operator tests again, with a library that sends CPU tensors down the CUDA route. All but a
# sample of them count as slow here.
test-emulated: build-tests $(VENV)/.group-test
	$(BIN)/cmake --install $(BUILD) --prefix $(BUILD)/emulated/keyreduce >/dev/null
	$(BIN)/cmake --install $(BUILD) --prefix $(BUILD)/emulated/keyreduce --component emulated
	PYTHONPATH=$(abspath $(BUILD))/emulated $(call pytest_in,$(VENV)) --emulated $(ARGS)

test-cpp: build-tests
	$(BIN)/ctest --test-dir $(BUILD) --output-on-failure --no-tests=error --parallel $(CORES)

build-tests: install
	scripts/get-catch2
	$(BIN)/cmake $(BUILD) -DKEYREDUCE_TESTS=ON --log-level=WARNING \
		-DKEYREDUCE_SLOW_TESTS=$(if $(findstring not slow,$(MARKS)),OFF,ON)
	$(BIN)/cmake --build $(BUILD)

# The slow tests take so much memory that they run one at a time.
test-full:
	$(MAKE) test MARKS= WORKERS=0
	$(MAKE) test-tidy
	$(MAKE) test-aarch64 test-macos-syntax test-wheel
	$(MAKE) test-older-potentials test-lammps test-tutorial
	$(MAKE) test-sanitizers test-architectures test-oldest-torch test-engines test-gpu-rehearsal
	$(MAKE) test-torch-scatter

# The C++ tests and the fuzzers, with the whole library under ASan and UBSan.
CLANG := $(abspath build/sanitized/env)
test-sanitizers: $(VENV)/.group-build | $(CLANG)/bin/clang++
	scripts/get-catch2
	$(BIN)/cmake -S . -B build/sanitized/dev -G Ninja --log-level=ERROR -DCMAKE_BUILD_TYPE=None \
		-DCMAKE_CXX_COMPILER=$(CLANG)/bin/clang++ \
		-DCMAKE_EXE_LINKER_FLAGS=-Wl,-rpath,$(CLANG)/lib,-rpath-link,$(CLANG)/lib \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python \
		-DKEYREDUCE_CUDA=OFF -DKEYREDUCE_TESTS=ON -DKEYREDUCE_SANITIZE=ON \
		-DKEYREDUCE_FUZZ_SECONDS=$(FUZZ_SECONDS)
	$(BIN)/cmake --build build/sanitized/dev
	$(BIN)/ctest --test-dir build/sanitized/dev --output-on-failure --no-tests=error $(ARGS)

$(CLANG)/bin/clang++:
	$(CONDA) create --yes --prefix $(CLANG) --channel conda-forge clangxx=19 compiler-rt=19 \
		llvm-tools=19 llvm-openmp

# No register may spill on any generation of GPU that nvcc knows, and the machine code must meet the
# rules of scripts/check_machine_code.py.
test-architectures: $(VENV)/.group-machine-code
	env -u TORCH_CUDA_ARCH_LIST $(BIN)/cmake -S . -B build/architectures -G Ninja --log-level=WARNING \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python -DKEYREDUCE_WERROR=ON \
		-DCMAKE_CUDA_ARCHITECTURES=all-major
	$(BIN)/cmake --build build/architectures --target keyreduce_cuda
	$(BIN)/python scripts/check_machine_code.py build/architectures/reduce/libkeyreduce_cuda.a

# The tests of the engine and of the evaluator, cross-compiled and emulated. On Debian and Ubuntu,
# this needs the packages g++-aarch64-linux-gnu and qemu-user.
test-aarch64: $(VENV)/.group-build
	@command -v aarch64-linux-gnu-g++ >/dev/null && command -v qemu-aarch64 >/dev/null || { \
		echo "$@ needs: apt-get install g++-aarch64-linux-gnu qemu-user" >&2; exit 1; }
	scripts/get-catch2
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --only-binary :all: --group frozen \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --target build/aarch64/packages
	$(BIN)/cmake -S . -B build/aarch64 -G Ninja --log-level=WARNING \
		--toolchain cmake/aarch64-linux-gnu.cmake \
		-DCMAKE_PREFIX_PATH='$(abspath build/aarch64/packages)/vesin;$(abspath build/aarch64/packages)/nlohmann_json' \
		-DKEYREDUCE_ENGINE_ONLY=ON -DKEYREDUCE_TESTS=ON -DKEYREDUCE_WERROR=ON
	$(BIN)/cmake --build build/aarch64 --target engine_tests potential_tests
	$(BIN)/ctest --test-dir build/aarch64 --output-on-failure --no-tests=error

# The CPU library must compile against libc++ and the headers of macOS. Nothing is linked or run.
test-macos-syntax: $(VENV)/.group-macos
	$(BIN)/cmake -S . -B build/macos -G Ninja --log-level=WARNING -DKEYREDUCE_CUDA=OFF \
		-DPython_EXECUTABLE=$(abspath $(BIN))/python
	$(BIN)/python scripts/check_sources.py macos build/macos

# metatensor-torch is tested here, since it lags behind the newest torch.
OLDEST := VENV=build/oldest/venv BUILD=build/oldest/dev PACKAGES='torch==2.10.* metatensor-torch'
test-oldest-torch:
	$(MAKE) test $(OLDEST)

# Makes one wheel for the newest and the oldest torch, and installs it beside each.
test-wheel: install $(VENV)/.group-test $(VENV)/.group-wheel
	$(MAKE) build/oldest/venv/.group-test $(OLDEST)
	KEYREDUCE_WHEEL_PYTHONS='$(BIN)/python build/oldest/venv/bin/python' \
		$(BIN)/python -m pytest tests/wheel $(ARGS)

# scripts/gpu without a GPU. The environment is as bare as a GPU machine's: it has an older torch,
# and none of the packages of the examples.
REHEARSAL ?= build/rehearsal/venv
test-gpu-rehearsal:
	$(MAKE) $(REHEARSAL)/.group-gpu VENV=$(REHEARSAL) PACKAGES='torch==2.11.*'
	PATH="$(abspath $(REHEARSAL))/bin:$$PATH" PYTHON=python scripts/gpu --rehearse $(ARGS)

# OpenMM and metatomic, in one conda environment with the oldest torch.
ENGINES := $(abspath build/engines/env)
test-engines: $(ENGINES)/.ready install $(POTENTIALS)/sevenn/.ready
	$(POTENTIALS)/sevenn/bin/python -m keyreduce freeze 7net-0 build/engines/sevennet.safetensors
	PATH="$(ENGINES)/bin:$$PATH" $(ENGINES)/bin/python -m pip install --quiet --no-build-isolation \
		--no-deps --force-reinstall . --config-settings=build-dir=build/engines/dev \
		--config-settings=cmake.define.KEYREDUCE_CUDA=OFF
	$(ENGINES)/bin/python -m pytest tests/simulators $(ARGS)

$(ENGINES)/.ready: pyproject.toml | $(ENGINES)/bin/python
	$(ENGINES)/bin/python -m pip install --quiet --group engines
	touch $@

$(ENGINES)/bin/python:
	$(CONDA) create --yes --prefix $(ENGINES) --channel conda-forge python=3.11 'pip>=25.1' \
		openmm-torch 'pytorch=2.10.*=cpu*'

# keyreduce.scatter beside the real torch_scatter, which exists only for older torch.
TORCH_SCATTER ?= build/torch_scatter/bin/python
test-torch-scatter: install $(VENV)/.group-test | $(TORCH_SCATTER)
	TORCH_SCATTER_PYTHON=$(TORCH_SCATTER) $(BIN)/python -m pytest tests/torch_scatter $(ARGS)

build/torch_scatter/bin/python:
	$(CONDA) create --yes --prefix $(abspath build/torch_scatter) --channel conda-forge python=3.11 \
		pytorch_scatter=2.1.2 'pytorch=*=cpu*' 'numpy<2'

bench: install $(VENV)/.group-bench $(patsubst %,$(POTENTIALS)/%/.ready,sevenn mace symmetrix)
	KEYREDUCE_POTENTIALS=$(abspath $(POTENTIALS)) $(BIN)/python benchmarks/main.py --peers build/peers/bin/python \
		--torch-scatter $(TORCH_SCATTER) $(ARGS)

# An earlier release, as a peer of the radial tables.
.PHONY: bench-release
bench-release: $(VENV)/.group-build
	rm -rf build/release
	mkdir -p build/release
	git archive '$(RELEASE)' | tar --extract --directory build/release
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps \
		--target build/release/installed ./build/release

# DGL and torch_sparse exist only for older torch, so they get an environment of their own.
bench-peers: | $(TORCH_SCATTER)
	$(CONDA) create --yes --prefix $(abspath build/peers) --channel conda-forge python=3.11 dgl=2.3 \
		pytorch_sparse 'pytorch=*=cpu*' 'numpy<2' 'torchdata<0.10'

# pair_style keyreduce, in the LAMMPS of conda-forge.
.PHONY: example-lammps example-lammps-package test-lammps test-lammps-sample bench-lammps \
	lammps lint-lammps lammps-package
LAMMPS := build/lammps
SEVENN := $(POTENTIALS)/sevenn
PLUGIN := $(LAMMPS)/keyreduce_lammps.so
MPIRUN := $(LAMMPS)/env/bin/mpirun --allow-run-as-root --oversubscribe --mca pml ob1,monitoring \
	--mca btl self,sm
example-lammps: $(PLUGIN) $(LAMMPS)/sevennet.safetensors
	OMP_NUM_THREADS=1 $(MPIRUN) -np 2 $(LAMMPS)/env/bin/lmp -in examples/lammps/in.water \
		-log $(LAMMPS)/log.lammps -var plugin $< -var potential $(word 2,$^) $(ARGS)

# A model of the user's own, with the pair style of examples/lammps.
example-lammps-package: lammps-package
	$(LAMMPS)/env/bin/lmp -in examples/lammps/in.alloy -log $(LAMMPS)/log.lammps \
		-var plugin $(LAMMPS)/package/keyreduce_package.so -var package $(LAMMPS)/alloy/lammps.pt2 $(ARGS)

test-lammps-sample: $(PLUGIN) $(VENV)/.group-test
	$(BIN)/python -m pytest -m 'not slow' tests/lammps --ignore tests/lammps/models $(ARGS)

# Each environment skips the families that it lacks.
test-lammps: $(PLUGIN) $(LAMMPS)/older-headers lammps-package $(SEVENN)/.ready $(POTENTIALS)/mace/.ready \
		$(VENV)/.group-lint
	$(SEVENN)/bin/python -m pytest tests/lammps $(ARGS)
	$(POTENTIALS)/mace/bin/python -m pytest tests/lammps/models/test_families.py $(ARGS)
	$(BIN)/clang-tidy -p $(LAMMPS)/package --config-file .clang-tidy --quiet examples/lammps/*.cpp

lint-lammps: $(LAMMPS)/headers $(VENV)/.group-lint
	$(BIN)/clang-tidy --config-file .clang-tidy --quiet spmm/potential/lammps/*.cpp -- -std=c++20 \
		-Wall -Wextra -I $(abspath spmm/potential/lammps) -I spmm/potential/include -isystem $<

bench-lammps: $(PLUGIN) $(LAMMPS)/sevennet.safetensors
	PYTHONPATH=examples/potentials $(BIN)/python benchmarks/lammps_steps.py $^ \
		--lmp $(LAMMPS)/env/bin/lmp --mpirun '$(MPIRUN)' $(ARGS)

lammps: $(LAMMPS)/env/bin/lmp $(LAMMPS)/headers

$(PLUGIN): $(VENV)/.installed $(LAMMPS)/headers | $(LAMMPS)/env/bin/lmp
	$(BIN)/keyreduce lammps-plugin --headers $(LAMMPS)/headers --output $@

$(LAMMPS)/sevennet.safetensors: $(VENV)/.installed $(SEVENN)/.ready
	$(SEVENN)/bin/python -m keyreduce freeze 7net-0 $@

lammps-package: install lammps $(LAMMPS)/alloy/lammps.pt2
	$(BIN)/cmake -S examples/lammps -B $(LAMMPS)/package -G Ninja --log-level=WARNING \
		-DCMAKE_BUILD_TYPE=Release -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
		-DLAMMPS_HEADERS=$(abspath $(LAMMPS))/headers \
		-DCMAKE_PREFIX_PATH="$$($(BIN)/python -c 'import keyreduce; print(keyreduce.cmake_prefix_path)')"
	$(BIN)/cmake --build $(LAMMPS)/package

$(LAMMPS)/alloy/lammps.pt2: $(wildcard examples/message_passing/*.py) | install $(VENV)/.group-example
	$(BIN)/python examples/message_passing/train_potential.py --lammps --output $(@D)

# conda-forge's LAMMPS has no C++ headers. They come from a wheel, of which nothing else is kept.
$(LAMMPS)/headers $(LAMMPS)/older-headers: | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --no-deps --no-compile --target $@.wheel --group lammps-$(@F)
	mv $@.wheel/lammps/include/lammps $@
	rm -r $@.wheel

$(LAMMPS)/env/bin/lmp:
	$(CONDA) create --yes --prefix $(abspath $(LAMMPS))/env --channel conda-forge \
		'lammps=2025.07.22=cpu*openmpi_3'

# The commands of docs/tutorial.md, in a new environment that gets keyreduce from a wheel.
.PHONY: test-tutorial
test-tutorial: install lammps $(SEVENN)/.ready
	rm -rf build/tutorial
	$(BIN)/python -m pip wheel --quiet --no-build-isolation --no-deps --wheel-dir build/tutorial . \
		--config-settings=build-dir=$(BUILD) $(INSTALL_SETTINGS)
	$(SEVENN)/bin/python -m pytest tests/tutorial $(ARGS)

lint: $(VENV)/.group-lint $(VENV)/.group-test $(VENV)/.group-bench
	scripts/get-catch2
	scripts/lint

# `make lint` runs clang-tidy on the CPU kernels with the widest instruction set only.
test-tidy: lint
	$(BIN)/python scripts/check_sources.py tidy-narrower build/lint

format: $(VENV)/.group-lint
	scripts/lint --format

install: $(VENV)/.installed

wheel: $(foreach version,tools $(TORCHES),build/wheel-envs/$(version)/.ready)
	PATH="$(abspath build/wheel-envs/tools/bin):$$PATH" \
		scripts/wheel $(TORCHES:%=build/wheel-envs/%/bin/python)

clean:
	rm -rf build

$(VENV)/.installed: $(SOURCES) $(VENV)/.group-build
	$(BIN)/python -m pip install --quiet --no-build-isolation --no-deps --force-reinstall . \
		--config-settings=build-dir=$(BUILD) $(INSTALL_SETTINGS)
	touch $@

$(VENV)/.group-%: pyproject.toml | $(VENV)/.created
	$(BIN)/python -m pip install --quiet --group build --group $* $(foreach p,$(PACKAGES),'$(p)')
	touch $@

# Such an environment adds one group of packages to $(VENV), whose torch and keyreduce it uses.
SITE := -c 'import sysconfig; print(sysconfig.get_path("purelib"))'
$(POTENTIALS)/%/.ready: pyproject.toml | $(VENV)/.group-test
	$(BIN)/python -m venv --without-pip $(@D)
	$(BIN)/python $(SITE) >"$$($(@D)/bin/python $(SITE))/parent.pth"
	$(@D)/bin/python -m pip install --quiet --no-warn-conflicts --group $*
	touch $@

# Symmetrix-XL brings an OpenMP runtime of its own, so its environment has no torch.
$(POTENTIALS)/symmetrix/.ready: pyproject.toml
	$(MAKE) $(@D)/.created VENV=$(@D)
	$(@D)/bin/python -m pip install --quiet --group symmetrix
	touch $@

build/wheel-envs/tools/.ready: pyproject.toml
	$(MAKE) $(@D)/.created VENV=$(@D)
	$(@D)/bin/python -m pip install --quiet --group wheel
	touch $@

# A build needs only torch's headers and libraries, and not the gigabytes that torch depends on.
build/wheel-envs/2.%/.ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet 'scikit-build-core>=1.2' 'nlohmann-json>=3.11' 'vesin>=0.6.2,<0.8'
	$(@D)/bin/python -m pip install --quiet --no-deps --no-compile 'torch==2.$*.*'
	touch $@

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet 'pip>=25.1'
	touch $@
