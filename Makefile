PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: test lint demo bench bench-peers bench-scale bench-coverage bench-papers schemas

test: $(VENV)/.dev
	$(BIN)/pytest -q -n auto

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.base
	rm -rf build/demo
	$(BIN)/evl demo build/demo

bench: $(VENV)/.dev bench-peers bench-interop
	set -e; for name in startup report disk table compare audit distance bundle ingest features; do \
		echo "== $$name"; $(BIN)/python benchmarks/bench_$$name.py; done
	$(BIN)/python benchmarks/bench_agreement.py speed

bench-scale: $(VENV)/.dev
	$(BIN)/python benchmarks/bench_store.py 10
	$(BIN)/python benchmarks/bench_duckdb.py
	$(BIN)/python benchmarks/bench_scale.py

bench-coverage: $(VENV)/.dev
	$(BIN)/python benchmarks/bench_interval_coverage.py
	$(BIN)/python benchmarks/bench_derived_coverage.py
	$(BIN)/python benchmarks/bench_gate.py
	$(BIN)/python benchmarks/bench_distance_coverage.py
	$(BIN)/python benchmarks/bench_agreement.py coverage
	$(BIN)/python benchmarks/bench_ranking_coverage.py
	$(BIN)/python benchmarks/bench_corrected_coverage.py

# PAPERS is a folder of real papers' sources, which the project does not ship.
bench-papers: $(VENV)/.dev
	$(BIN)/python benchmarks/bench_matching.py $(if $(EVL_TEST_DATA),"$(EVL_TEST_DATA)/vbench_table_5models")
	$(if $(PAPERS),$(BIN)/python benchmarks/bench_papers.py "$(PAPERS)")

bench-peers: .venv-peers/.ready
	.venv-peers/bin/python benchmarks/peers/trackers.py
	.venv-peers/bin/python benchmarks/peers/preferences.py

.venv-peers/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -e . evalica mlflow pandas trackio
	touch $@

schemas: $(VENV)/.base
	$(BIN)/python schemas/generate.py
	$(BIN)/python cli/generate_flags.py
	$(BIN)/python cli/generate_reference.py

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# Slow suites bring their own targets and environments.
-include tests/*/targets.mk
