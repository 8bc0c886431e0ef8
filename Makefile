# Every target does its own set-up, in .venv.
PYTHON ?= python3
# What is installed and tested: this folder, or a wheel built from it.
PACKAGE ?= --editable .
# Sanitizers for the C++ tests, such as address,undefined.
SANITIZE ?=
# Which portability checks to run, if not all.
CHECKS ?=

BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)
# Ninja cannot join make's job server, and says so as an error.
unexport MAKEFLAGS
DEBIAN_PACKAGES := dataset-fashion-mnist doctest-dev
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
CPP_FILES := $(shell find csrc tests -name '*.cpp' -o -name '*.hpp' -o -name '*.h')

.PHONY: demo test test-cpp test-python lint lint-cpp lint-python portability

demo: .venv/.package
	$(BIN)/python examples/digits.py

test: test-cpp test-python

test-cpp: .venv/.test
	$(BIN)/cmake -S . -B build/cpp -G Ninja -DPYMPL_TESTS=ON -DPYMPL_PYTHON=OFF \
		-DPYMPL_SANITIZE=$(SANITIZE)
	$(BIN)/cmake --build build/cpp
	$(BIN)/ctest --test-dir build/cpp --output-on-failure --no-tests=error

test-python: .venv/.package .venv/.test
	$(BIN)/pytest

portability: .venv/.tools
	.ci/portability $(CHECKS)

lint: lint-cpp lint-python

# clang-tidy comes without omp.h, so it borrows the compiler's.
lint-cpp: .venv/.lint
	$(BIN)/clang-format --dry-run --Werror $(CPP_FILES)
	$(BIN)/cmake -S . -B build/tidy -G Ninja -DPYMPL_TESTS=ON -DCMAKE_EXPORT_COMPILE_COMMANDS=ON \
		-Dpybind11_DIR="$$($(BIN)/python -m pybind11 --cmakedir)"
	printf '%s\n' $(filter %.cpp,$(CPP_FILES)) | \
		xargs -n 1 -P "$$(getconf _NPROCESSORS_ONLN)" $(BIN)/clang-tidy -p build/tidy --quiet \
		--extra-arg=-idirafter"$$($(CXX) -print-file-name=include)"

lint-python: .venv/.package .venv/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy pympl bench
	$(BIN)/python -m mypy.stubtest --mypy-config-file pyproject.toml \
		--allowlist .ci/stubtest-allowlist.txt pympl._core

.venv/.pip:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "pip>=25.1"
	touch $@

.venv/.package: pyproject.toml CMakeLists.txt $(filter csrc/%,$(CPP_FILES)) | .venv/.pip
	$(BIN)/pip install --quiet $(PACKAGE)
	touch $@

# Without apt, install doctest yourself; Fashion-MNIST then comes from OpenML.
.venv/.test: pyproject.toml | .venv/.pip
	! command -v apt-get >/dev/null || dpkg -s $(DEBIAN_PACKAGES) >/dev/null 2>&1 || \
		$(SUDO) sh -c 'apt-get update -qq && apt-get install -qq -y $(DEBIAN_PACKAGES)'
	$(BIN)/pip install --quiet --group test
	touch $@

.venv/.tools: | .venv/.pip
	$(BIN)/pip install --quiet cmake ninja
	touch $@

.venv/.lint: .venv/.test
	$(BIN)/pip install --quiet --group lint
	touch $@
