PYTHON ?= python3
# The tested torch. Published ranges stay wide, and users bring their own.
TORCH := torch==2.13.0
BIN := .venv/bin
# Packages are compiled at first import, and the tests start thousands of processes.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint bench bench-faults chaos docker-check

demo: .venv-demo/ready
	.venv-demo/bin/ranklog demo

test: .venv/ready
	$(BIN)/pytest -n 4 --dist worksteal $(ARGS)

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

bench-faults: .venv/ready
	$(BIN)/python -m benchmarks.faults

chaos: .venv/ready
	$(BIN)/python -m tests.faults.chaos --faults 1000 $(ARGS)

docker-check:
	docker/check.sh

.venv/ready: EXTRAS := demo,dev
# Catalyst's own pins are older than this torch, and it works without them.
.venv/ready: BARE := catalyst==22.4 hydra-slayer==0.5.0 tensorboardX==2.6.5 six
.venv-demo/ready: EXTRAS := demo
.venv-bench/ready: EXTRAS := bench
.venv/ready .venv-demo/ready .venv-bench/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile $(TORCH) --editable '.[$(EXTRAS)]'
	$(if $(BARE),$(@D)/bin/pip install --quiet --no-deps $(BARE))
	touch $@
