PYTHON ?= python3
# The tested torch. Published ranges stay wide, and users bring their own.
TORCH := torch==2.13.0
BIN := .venv/bin
STATIC := sidecar/ranklog_sidecar/serve/web/static
# Packages are compiled at first import, and the tests start thousands of processes.
unexport PYTHONDONTWRITEBYTECODE

# What needs no torch, and so can run on any Python.
PORTABLE := tests/sidecar/model tests/sidecar/read tests/client/contract tests/client/run/test_arguments.py \
	tests/client/backends/test_vendor_switches.py tests/client/log/test_quick_path.py \
	$(filter-out %/test_alerts.py %/test_resuming.py %/test_any_arrival.py %/test_blocks.py %/test_stretches.py,$(wildcard tests/sidecar/ingest/test_*.py)) \
	tests/sidecar/serve/test_transports.py tests/released tests/sidecar/store/test_block_properties.py \
	tests/sidecar/serve/web/test_table.py tests/sidecar/cli/test_tables.py \
	tests/sidecar/test_settings.py tests/client/log/test_interruptions.py \
	tests/sidecar/cli/test_cli.py::test_a_usage_error_is_a_message \
	tests/client/link/test_starting.py::test_the_daemon_has_a_session_of_its_own_and_none_of_the_jobs_descriptors \
	tests/system/test_one_run.py::test_ranks_that_need_no_torch_give_one_run_with_their_media_and_the_cause_of_its_end \
	tests/client/run/test_rank_deaths.py::test_how_a_script_ends_decides_the_state tests/client/intercept/test_startup.py \
	tests/client/intercept/test_wandb.py::test_the_dashboard_looks_as_it_did \
	tests/client/intercept/test_wandb_resuming.py::test_training_goes_on_from_the_journal_while_wandb_is_down \
	tests/client/intercept/test_comet.py::test_the_dashboard_looks_as_it_did

.PHONY: demo test test-all test-long test-oldest test-newest soak lint lint-page page-types bench bench-faults bench-blame chaos chaos-mlflow docker-check

demo: .venv-demo/ready
	.venv-demo/bin/ranklog demo

test: .venv/ready
	$(BIN)/pytest -n 4 --dist worksteal -m 'not heavy and not long' $(ARGS)

test-all: test .venv/deepspeed
	$(BIN)/pytest -n 4 --dist worksteal -m 'heavy and not long' $(ARGS)

test-long: .venv/ready
	$(BIN)/pytest -n 2 -m long $(ARGS)

test-oldest test-newest: test-%: .venv-%/ready
	$(<D)/bin/pytest -n 4 --dist worksteal -m 'not heavy' $(PORTABLE) $(ARGS)

SOAK ?= 20
soak: .venv/ready
	SOAK=$(SOAK) $(BIN)/pytest -n 2 --timeout=0 $(shell grep -rl tests.support.properties tests --include='test_*.py') $(ARGS)

lint: .venv/ready lint-page
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python .ci/plain.py
	$(BIN)/mypy
	$(BIN)/lint-imports

PAGE_TYPES = $(BIN)/python tests/page/generate_types.py | $(<D)/.bin/prettier --print-width 120 --parser typescript

page-types: tests/page/node_modules/ready .venv/ready
	$(PAGE_TYPES) > tests/page/daemon.d.ts

lint-page: tests/page/node_modules/ready .venv/ready
	$(PAGE_TYPES) | diff tests/page/daemon.d.ts -
	$(<D)/.bin/prettier --print-width 120 --check $(STATIC)/*.js $(STATIC)/*.css tests/page/*.js tests/page/*.ts
	$(<D)/.bin/eslint --config tests/page/eslint.config.js --max-warnings 0 $(STATIC)
	$(<D)/.bin/tsc --project tests/page
	cat $(STATIC)/*.js | node tests/page/tokens.js > $(<D)/tokens
	cat $(STATIC)/*.js | $(BIN)/python -m rjsmin | node tests/page/tokens.js | diff $(<D)/tokens -
	for file in LICENSE dist/uPlot.iife.min.js dist/uPlot.min.css; do cmp $(<D)/uplot/$$file $(STATIC)/uplot/$${file#dist/} || exit; done

tests/page/node_modules/ready: tests/page/package.json tests/page/package-lock.json
	npm ci --prefix tests/page
	touch $@

bench: .venv-bench/ready
	.venv-bench/bin/python -m benchmarks $(ARGS)

bench-faults: .venv/ready
	$(BIN)/python -m benchmarks.faults

bench-blame: .venv/ready
	$(BIN)/python -m benchmarks.blame
	$(BIN)/python -m benchmarks.mistakes
	$(BIN)/python -m benchmarks.time_use

chaos: .venv/ready
	$(BIN)/python -m tests.system.chaos --faults 1000 $(ARGS)

chaos-mlflow: .venv/ready
	$(BIN)/python -m tests.system.mlflow_chaos $(ARGS)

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

# Apart, since the training frameworks import DeepSpeed wherever they find it. Only its launcher is tested.
.venv/deepspeed: .venv/ready
	rm -rf $@
	$(BIN)/pip install --quiet --no-compile --no-deps --target $@ deepspeed==0.20.3 einops hjson msgpack py-cpuinfo

.venv-oldest/ready: BOUNDS = $(shell $(PYTHON) .ci/lowest.py)
.venv-oldest/ready .venv-newest/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-compile --editable '.[test]' $(BOUNDS)
	touch $@
