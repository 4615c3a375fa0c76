# Each target sets up what it needs in $(VENV). For another Python: make test PYTHON=python3.13 VENV=.venv-3.13
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs bench clean

demo: $(VENV)/.has-plot
	$(BIN)/logitkit fit examples/data/penguins.csv "sex ~ species + bill_length_mm + body_mass_g"

# Both start many processes, and each would compile the source again.
test bench: export PYTHONDONTWRITEBYTECODE =

test: $(VENV)/.has-test
	$(BIN)/python -m pytest -q --numprocesses=auto --maxprocesses=4 --dist=loadgroup --no-loadscope-reorder

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

# Some rows only: make bench ROWS="tall raw"
bench: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(ROWS)

clean:
	rm -rf .venv* build site

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
