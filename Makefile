PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs bench

demo: .venv/installed
	$(BIN)/gossamer demo -o demo

test: .venv/tools
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/tools
	$(BIN)/mkdocs build

bench: .venv-bench/installed
	.venv-bench/bin/python experiments/benchmark.py $(ARGS)

.venv/installed: setup.cfg constraints.txt
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/tools: .venv/installed
	$(BIN)/pip install --quiet -c constraints.txt -e '.[dask,test]'
	touch $@

# The peers get their own environment, because one of them needs an older pandas.
.venv-bench/installed: setup.cfg constraints.txt
	test -x .venv-bench/bin/pip || $(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install --quiet $$(grep '^torch==' constraints.txt) -e '.[peers]'
	touch $@
