# Each target does its own set-up. The first Python 3.11+ on the path is used, unless PYTHON names another.
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python3.14; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
VENV = $(or $(PYTHON),$(error collstream needs Python 3.11 or later; install it, or set PYTHON)) -m venv
BIN := .venv/bin
# Tests on Kafka mostly wait, so two files run at a time.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile
INSTALL := -m pip install --disable-pip-version-check --quiet

.PHONY: help demo test test-deploy test-faults lint fuzz bench generate
.DELETE_ON_ERROR:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

demo: .venv/.installed ## watch a fleet learn, on real Kafka
	$(BIN)/collstream up --demo $(ARGS)

test: .venv/.installed-dev ## the tests, some of them on real Kafka
	$(PYTEST) $(ARGS)

test-deploy: .venv/.installed-dev ## installs, compose, alerts and dashboard; needs docker-compose and Prometheus
	$(PYTEST) -m deploy $(ARGS)

test-faults: .venv/.installed-dev ## long runs that hurt workers and brokers
	$(BIN)/pytest -m faults $(ARGS)

lint: .venv/.installed-dev ## ruff, pyright and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

fuzz: .venv/.installed-fuzz ## fuzz the decoders
	$(BIN)/python tests/fuzz/run.py $(ARGS)
	$(BIN)/python tests/fuzz/run_inputs.py $(ARGS)

bench: .venv/.installed build/peers/.installed ## speed, beside other stream stacks
	$(BIN)/python benchmarks/speed.py --peers-python build/peers/bin/python $(ARGS)

generate: .venv/.installed-dev ## rewrite the dashboard, and the tables of settings and metrics
	$(BIN)/python deploy/grafana/dashboard.py
	$(BIN)/python docs/tables.py

.venv/.installed: pyproject.toml
	$(VENV) .venv
	@echo "Installing collstream into .venv, once"
	$(BIN)/python $(INSTALL) --editable .
	@touch $@

.venv/.installed-%: .venv/.installed
	$(BIN)/python $(INSTALL) --editable ".[$*]"
	@touch $@

# Quix Streams needs an older confluent-kafka than ours.
build/peers/.installed: benchmarks/requirements.txt
	$(VENV) build/peers
	build/peers/bin/python $(INSTALL) --requirement $<
	@touch $@
