PYTHON ?= python3
BIN := .venv/bin
LOWEST_TESTS := $(wildcard tests/data tests/io tests/cli) tests/test_progress.py tests/test_deployment.py \
	tests/report/test_page.py $(patsubst %,tests/serving/test_%.py,contract datatree storage)

.PHONY: demo test test-lowest lint docs check-docs survey bench bench-lists

demo: .venv/installed
	$(BIN)/gossamer demo -o demo

# Two workers fill two cores, and torch's own threads would only wait for each other.
test: .venv/tools
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist loadfile

test-lowest: .venv-lowest/installed
	.venv-lowest/bin/pytest -q -n 2 --dist loadfile $(LOWEST_TESTS)

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/tools
	$(BIN)/mkdocs build

check-docs: .venv/tools
	$(BIN)/python -m tests.manual $(ARGS)

survey: .venv/tools
	$(BIN)/pip install --quiet -c constraints.txt -e '.[survey]'
	$(BIN)/python -m experiments.benchmarks.survey $(ARGS)

bench: .venv-bench/installed
	.venv-bench/bin/python -m experiments.benchmarks.benchmark $(ARGS)

bench-lists: .venv-bench/installed
	.venv-bench/bin/python -m experiments.benchmarks.serving
	.venv-bench/bin/python -m experiments.benchmarks.tuned_peers

.venv/installed: setup.cfg constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/tools: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dask,test]'
	touch $@

# Each "name>=version" of setup.cfg becomes "name==version". torch keeps its tested version,
# because another one can be a CUDA build of several GB. A newer pyparsing warns about the lowest
# matplotlib, and the tests of plots fail on any warning.
.venv-lowest/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv --clear .venv-lowest
	sed -nE '/^ +torch>=/d; s/^ +([a-z0-9-]+)(\[.*\])?>=/\1==/p' setup.cfg > .venv-lowest/pins.txt
	grep -E '^(torch|hypothesis|pytest.*)==' constraints.txt >> .venv-lowest/pins.txt
	.venv-lowest/bin/pip install --quiet --no-compile -c .venv-lowest/pins.txt -e '.[dask]' \
		hypothesis polars 'pyparsing<3.3' pytest pytest-xdist
	touch $@

# The peers get their own environment, because one of them needs an older pandas.
.venv-bench/installed: setup.cfg constraints.txt
	test -x .venv-bench/bin/pip || $(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet $$(grep '^torch==' constraints.txt) -e '.[peers]'
	touch $@
