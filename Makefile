# Every target makes its own environment in $(VENV), from Python and make alone.

PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

STORE ?= $(or $(FLARELESS_STORE),store)
# Real tables for the tests, the benchmarks and the two papers; docs/contributing.md lists them.
DATA ?= ../shared/data
export FLARELESS_TEST_DATA = $(abspath $(DATA))

# Quotes a value for the shell, and gives `--name value` only if the value is set.
quote = '$(subst ','\'',$(1))'
option = $(if $(2),--$(1) $(call quote,$(2)))
# Several paths are separated by spaces, unless the whole value is one path that exists.
paths = $(if $(shell test -e $(call quote,$(1)) && echo one),$(call quote,$(1)),$(1))
INGEST = $(BIN)/flareless ingest --store $(call quote,$(STORE))

.PHONY: help install demo featurize jonas bobra paper-tables test lint bench bench-commands bench-scale
help:
	@echo 'make demo        the whole pipeline on a simulated Sun'
	@echo 'make featurize   images to features: STORE IMAGES CALIBRATION FEATURES RECIPE MASK BACKEND BUDGET'
	@echo 'make jonas       Jonas et al. on STORE; KEYWORDS, FLARES and REGIONS are ingested first'
	@echo 'make bobra       Bobra and Couvidat, likewise, with CATALOGUE'
	@echo 'make model       rebuild the forecaster that ships with the package; make model-card to score it beside NOAA'
	@echo 'make deploy      set up a cloud, and make destroy to remove it; see docs/aws.md and docs/ibm.md'
	@echo 'make test        the tests; make lint for ruff, mypy and the import rules'
	@echo 'make check-install   every command from a wheel and from a git URL, outside the clone'
	@echo 'make bench       our speed beside the peers (ONLY=kernel, say); bench-commands and bench-scale take longer'

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.dev $(VENV)/.bench: $(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.base

install: $(VENV)/.base

demo: install
	$(BIN)/flareless demo

featurize: install
	$(if $(CALIBRATION),$(INGEST) calibration $(call paths,$(CALIBRATION)))
	$(if $(IMAGES),$(INGEST) images $(call paths,$(IMAGES)))
	$(BIN)/flareless featurize $(strip $(call option,features,$(FEATURES)) $(call option,mask,$(MASK)) \
		$(call option,backend,$(BACKEND)) $(call option,budget,$(BUDGET))) --store $(call quote,$(STORE)) \
		$(foreach recipe,$(RECIPE),$(call option,recipe,$(recipe)))

KEYWORDS ?= $(wildcard $(DATA)/keywords/sharp_cea_720s_2010-2014.tar.gz)
FLARES ?= $(wildcard $(DATA)/flares/hek_2010-2019.csv)
REGIONS ?= $(wildcard $(DATA)/regions/all_harps_with_noaa_ars.txt)
CATALOGUE ?= $(wildcard $(DATA)/keywords/daily_25_parameters_2010-2019.csv.gz)

paper-tables: install
	$(if $(KEYWORDS),$(INGEST) keywords $(call paths,$(KEYWORDS)))
	$(if $(CATALOGUE),$(INGEST) keywords $(call paths,$(CATALOGUE)))
	$(if $(FLARES),$(INGEST) flares $(call paths,$(FLARES)))
	$(if $(REGIONS),$(INGEST) regions $(call paths,$(REGIONS)))

jonas bobra: paper-tables
	$(BIN)/flareless reproduce $@ --store $(call quote,$(STORE)) $(call option,folds,$(FOLDS))

test: $(VENV)/.dev
	$(BIN)/python -m pytest

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ONLY)

-include forecast.mk infra/deploy.mk tests/install/install.mk

bench-commands bench-scale: bench-%: $(VENV)/.bench
	$(BIN)/python -m benchmarks.$* $(ONLY)
