PYTHON ?= python3
UV := .tools/bin/uv

.PHONY: install demo test lint

install: .venv/.installed

demo: install
	.venv/bin/platform search demo

test: install
	.venv/bin/pytest

lint: install
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet uv==0.14.0

.venv/.installed: pyproject.toml uv.lock | $(UV)
	$(UV) sync --locked
	touch $@
