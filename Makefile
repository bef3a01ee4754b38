# `make study` and `make test` each build what they need. They find Python 3.14 or have uv fetch it, and need a C++ compiler.
CORES ?= $(shell nproc 2>/dev/null || getconf _NPROCESSORS_ONLN)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin

.PHONY: study test lint benchmarks install

study: install
	$(BIN)/tymbal run --cores $(CORES)

# The smoke study and the tests use the wheel, which comes before the checkout on the path. The study runs from
# scratch in a directory of its own. The tests then read its results, and use its environments.
test: export PYTHONPATH := $(CURDIR)/build/wheel
test: export NUMBA_CACHE_DIR := $(CURDIR)/build/wheel/kernels
test: install
	rm -rf dist build/wheel results/test
	$(BIN)/uv build --quiet --system-certs --python $(BIN)/python --wheel
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --compile-bytecode --target build/wheel dist/*.whl
	mkdir -p build/study
	cd build/study && ../wheel/bin/tymbal run --cores $(CORES) --profile profiles/smoke --quiet rules --show-failed-logs \
		--config results=../../results/test
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses $(CORES) --maxprocesses 8 --dist loadfile

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakemake --lint

benchmarks: install
	$(BIN)/python -m benchmarks --write

install: .venv/pins.txt

.venv/pins.txt: envs/main.txt pyproject.toml .python-version
	@bash envs/create_venv.sh .venv $(PYTHON)
	bash envs/install.sh $(BIN)/python
	$(BIN)/uv pip install --quiet --system-certs --python $(BIN)/python --no-deps --editable .
	$(BIN)/python -m compileall -q src
	cp envs/main.txt $@
