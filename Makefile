PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs floors benchmark

demo: .venv/installed
	$(BIN)/meanprocess demo

test: .venv/installed
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/mkdocs build --strict --quiet

# The lowest version of each declared dependency, so that those floors stay true.
floors: .venv/installed
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python build/floors
	$(BIN)/uv pip install --quiet --python build/floors --resolution lowest-direct .
	build/floors/bin/python .ci/floors.py

benchmark: .venv/installed
	$(BIN)/python benchmarks/speed.py

# uv installs the scientific stack in a fraction of pip's time.
.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --python .venv --compile-bytecode --editable ".[dev]"
	touch $@
