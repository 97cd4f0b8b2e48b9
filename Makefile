PYTHON ?= python3
BIN := .venv/bin
QUICK_STORIES := $(addprefix tests/simulation/,test_oracles.py manager/test_ownership.py \
	placement/test_charges.py placement/test_stalls.py)
# The fleet tests mostly wait for pods, so three fleets fit on two cores.
THREE_FLEETS := --numprocesses 3 --dist loadgroup --no-loadscope-reorder
IMAGE ?= hubq:0.1.0
# The tests start the programs hundreds of times, and each start would compile them anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: check test test-all image docs repeat simulate compare bench scale scale-large scale-history soak chart demo down lint binaries format

check: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal -m 'not slow' tests/pure $(QUICK_STORIES)

test: lint binaries
	$(BIN)/pytest $(THREE_FLEETS) -m 'not slow'

test-all: lint binaries
	$(BIN)/pytest $(THREE_FLEETS)

image: .venv/installed
	deploy/build-image.sh $(IMAGE)
	HUBQ_IMAGE=$(IMAGE) $(BIN)/pytest tests/image

repeat: .venv/installed
	HUBQ_SEEDS=5000 $(BIN)/pytest --numprocesses 2 --quiet tests/pure/queueing/test_properties.py
	HUBQ_RUNS=50 $(BIN)/pytest --exitfirst --quiet tests/fleet/jobs/test_pods.py -k changes_its_queue

simulate: .venv/installed
	$(BIN)/python -m tests.simulation 0 10000

compare: .venv/charts
	$(BIN)/python -m tests.simulation.compare 1 docs/strategies.svg
	$(BIN)/python -m tests.simulation.compare_nodes
	$(if $(TRACE),$(BIN)/python -m tests.simulation.trace "$(TRACE)")

bench: .venv/charts
	$(BIN)/python -m tests.bench docs/bench.svg
	$(BIN)/python -m tests.bench.hubs

scale: .venv/installed
	$(BIN)/python -m tests.scale
	$(BIN)/python -m tests.scale.nodes

scale-large: .venv/installed
	$(BIN)/python -m tests.scale large

scale-history: .venv/installed
	$(BIN)/python -m tests.scale.history
	$(BIN)/python -m tests.scale.page
	$(BIN)/python -m tests.bench.history

soak: .venv/installed
	$(BIN)/python -m tests.scale.soak

chart: .venv/installed
	$(BIN)/python -m dispatcher.install.chart deploy/chart/files

docs: .venv/installed
	$(BIN)/python -m tests.references docs/reference

demo: .venv/installed
	@$(BIN)/hubq sandbox demo

down: .venv/installed
	@$(BIN)/hubq sandbox down

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

binaries: .venv/installed
	@$(BIN)/python -c 'from dispatcher.sandbox import binaries; binaries.fetch()'

format: .venv/installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

.venv/installed: pyproject.toml constraints.txt
	@echo "Installing hubq and its dependencies into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[sandbox,dev]'
	@touch $@

.venv/charts: .venv/installed
	@$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[charts]'
	@touch $@
