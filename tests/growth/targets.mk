.PHONY: test-growth bench-growth

# The files are not named test_*.py, so that `make test` does not collect them.
test-growth: $(VENV)/.dev
	$(BIN)/pytest -q tests/growth/check_*.py

bench-scale: bench-growth

bench-growth: $(VENV)/.dev
	$(BIN)/python benchmarks/bench_small.py
	$(BIN)/python benchmarks/bench_growth.py
