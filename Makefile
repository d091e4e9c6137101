PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --no-compile --constraint constraints.txt
BIOME := npx --yes @biomejs/biome@2.6.12

# Bytecode is written as modules are first imported, which is quicker than having pip compile them all.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint compiled docs bench bench-quality bench-endurance

demo: .venv/installed
	$(BIN)/stream-icll demo

test: lint compiled
	$(BIN)/pytest --numprocesses 3 --dist worksteal -rfEs

lint: .venv/dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(if $(or $(CI),$(shell command -v npx)),$(BIOME) ci --error-on-warnings,@echo "The pages' scripts are not linted without npx")

# Once, and not by each test process for itself.
compiled: .venv/dev
	$(BIN)/python -m stream_icll.service.compiling

docs: .venv/dev
	$(BIN)/python -m tests.settings_page > docs/settings.md

# See docs/benchmarks.md.
bench: .venv/bench .venv-quix/installed
	$(BIN)/python -m benchmarks.speed
	$(BIN)/python -m benchmarks.growth
	$(BIN)/python -m benchmarks.storage
	$(BIN)/python -m benchmarks.clustering
	$(BIN)/python -m benchmarks.api
	QUIX_PYTHON=.venv-quix/bin/python $(BIN)/python -m benchmarks.service

bench-quality: .venv/bench
	$(BIN)/python -m benchmarks.quality
	$(BIN)/python -m benchmarks.drift
	$(BIN)/python -m benchmarks.attacks
	for stream in handbook banksim creditcard trust; do $(BIN)/python -m benchmarks.acting $$stream; done

bench-endurance: .venv/bench
	$(BIN)/python -m benchmarks.cluster
	$(BIN)/python -m benchmarks.endurance
	$(BIN)/python -m benchmarks.soak

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) --editable .
	touch $@

.venv/dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@

.venv/bench: .venv/dev
	$(INSTALL) --editable '.[bench]'
	touch $@

# Quix Streams pins its own confluent-kafka.
.venv-quix/installed:
	$(PYTHON) -m venv .venv-quix
	.venv-quix/bin/python -m pip install --quiet 'quixstreams==3.28.*' 'river==0.28.*'
	touch $@
