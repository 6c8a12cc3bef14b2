# Each target does its own set-up. It uses the first Python on the path for which every dependency has a wheel, unless
# PYTHON names another.
HAS_WHEELS := import sys; sys.exit(not "3.11" <= "%d.%02d" % sys.version_info[:2] <= "3.14" \
	or sys.implementation.name != "cpython" or "t" in sys.abiflags)
PYTHON ?= $(shell for python in python3 python3.13 python3.12 python3.11 python3.14; do \
	$$python -c '$(HAS_WHEELS)' 2>/dev/null && echo $$python && break; done)
VENV = $(or $(PYTHON),$(error collstream needs Python 3.11 to 3.14; install one, or set PYTHON)) -m venv
IMAGE_PYTHON := python$(shell sed -n 's/^FROM python:\([0-9]*\.[0-9]*\).* AS build/\1/p' deploy/Dockerfile)
BIN := .venv/bin
# Tests on Kafka mostly wait, so three files run at a time. In their own order the long ones start early.
PYTEST := $(BIN)/pytest --numprocesses 3 --dist loadfile --no-loadscope-reorder
INSTALL := -m pip install --disable-pip-version-check --quiet

.PHONY: help demo test test-deploy test-faults lint fuzz bench generate pins
.DELETE_ON_ERROR:

help:
	@sed -n 's/^\([a-z-]*\):.*## /make \1: /p' Makefile

demo: .venv/.installed ## watch a fleet learn, on real Kafka
	$(BIN)/collstream up --demo $(ARGS)

test: .venv/.installed-dev ## the tests, some of them on real Kafka
	$(PYTEST) $(ARGS)

test-deploy: .venv/.installed-dev ## installs, compose, alerts and dashboard; needs docker-compose, Prometheus and the image's Python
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

pins: ## move the image to the newest versions of the dependencies; needs the image's Python
	$(IMAGE_PYTHON) -m venv --clear build/pins
	build/pins/bin/python $(INSTALL) --editable .
	(echo '# The versions in the image. `make pins` writes this.'; build/pins/bin/pip freeze --exclude-editable) \
		>deploy/constraints.txt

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
