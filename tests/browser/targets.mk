.PHONY: test-browser bench-browser chromium firefox

# The files are not named test_*.py, so that `make test` does not collect them.
test-browser: chromium firefox
	$(BIN)/pytest -q tests/browser/check_report.py tests/browser/check_viewer.py

bench-browser: chromium
	$(BIN)/python benchmarks/bench_html.py
	$(BIN)/python benchmarks/bench_view.py

APT_INSTALL = as_root=$$([ "$$(id -u)" = 0 ] || echo sudo); \
	$$as_root apt-get update -qq && $$as_root apt-get install -y -qq --no-install-recommends

# Debian's, unless there is one on the PATH or in $CHROMIUM.
# Playwright 1.66 sends Firefox a command that its extended support release, 153, does not know.
chromium: $(VENV)/.dev
	$(BIN)/pip install -q 'playwright==1.60.*'
	command -v "$${CHROMIUM:-chromium}" >/dev/null || { $(APT_INSTALL) chromium fonts-dejavu-core; }

firefox:
	command -v "$${FIREFOX:-firefox-esr}" >/dev/null || command -v firefox >/dev/null || { $(APT_INSTALL) firefox-esr; }
