PYTHON ?= python3
UV := .tools/bin/uv

.PHONY: install demo test test-slow test-cluster gpu-check lint

install: .venv/.installed

demo: install
	.venv/bin/platform search demo

test: install
	.venv/bin/pytest --numprocesses 2 --dist loadfile

test-slow: install
	.venv/bin/pytest -m slow

# As root, with sshd, rsync and iproute2. The namespaces keep `ray stop` from every other Ray on this machine.
test-cluster: install | $(UV)
	unshare --net --mount --pid --fork --kill-child --mount-proc .venv/bin/pytest -sx tests/cluster/over_ssh.py

# One part: make gpu-check OPTIONS="--only tests"
gpu-check: install
	.venv/bin/python benchmarks/gpu_check.py $(OPTIONS)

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
