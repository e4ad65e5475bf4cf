PYTHON ?= python3
BIN := .venv/bin
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/lbsync
CHART_IMAGE = lbsync:$(shell sed -n 's/^version = "\(.*\)"$$/\1/p' pyproject.toml)
export AWS_EC2_METADATA_DISABLED := true
# Many images set this, and then every process that a test starts compiles lbsync again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test test-lab test-servers test-nodes test-oldest test-image lint traffic simulate haproxy-versions bench reference manifests image

help: ## List the targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 18

demo: .venv/.lab ## Watch a cordon, and a held kubectl drain, on a throwaway API server
	@$(BIN)/python -m examples.demo

test: .venv/.dev ## Run the quick tests, which need no root and nothing but pip's packages
	$(BIN)/pytest -m 'not lab' --numprocesses 2 --dist worksteal $(PYTEST_FLAGS)

# One half after the other, since the nodes run at a high priority and would starve any other test.
test-lab: test-servers test-nodes ## Run the other tests, which need root; it is the next two

test-servers: .venv/.dev ## Run the tests on real API servers, HAProxy and Helm
	$(BIN)/pytest -m 'lab and not nodes' --numprocesses 4 --dist loadfile $(PYTEST_FLAGS)

test-nodes: .venv/.dev ## Run the tests on real kubelets
	$(BIN)/pytest -m nodes --numprocesses 3 --dist loadfile $(PYTEST_FLAGS)

test-oldest: .venv/.dev ## Run the end-to-end tests on Kubernetes 1.29.4
	LBSYNC_TEST_KUBERNETES=1.29.4 $(BIN)/pytest --numprocesses 3 --dist loadfile tests/e2e $(PYTEST_FLAGS)

test-image: .venv/.dev image ## Run the chart's test on the Dockerfile's image; needs root
	mkdir -p $(CACHE) && rm -f $(CACHE)/image.tar
	STORAGE_DRIVER=$${STORAGE_DRIVER:-vfs} buildah push --quiet $(CHART_IMAGE) docker-archive:$(CACHE)/image.tar:$(CHART_IMAGE)
	LBSYNC_TEST_IMAGE=$(CACHE)/image.tar $(BIN)/python -m tests.traffic.compare --only chart

lint: .venv/.dev ## Run ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

traffic: .venv/.dev ## Count failed requests through drains and rollouts; needs root
	$(BIN)/python -m tests.traffic.compare $(TRAFFIC_FLAGS)

simulate: .venv/.dev ## Run 10,000 random histories through the engine, and 10,000 through handover
	$(BIN)/python -m tests.simulation engine 10000
	$(BIN)/python -m tests.simulation handover 10000

haproxy-versions: .venv/.dev ## Run the HAProxy provider's tests on HAProxy 2.6, 3.0 and 3.2
	$(BIN)/python -m tests.providers.haproxy.versions

bench: .venv/.dev ## Measure lbsync beside upstream's controller; needs root
	$(BIN)/python -m benchmarks $(BENCH_FLAGS)

reference: .venv/.dev ## Regenerate docs/reference.md
	$(BIN)/python -m scripts.render_reference

manifests: .venv/.dev ## Regenerate the plain manifests from the chart
	$(BIN)/python -m scripts.render_manifests

image: ## Build the image with buildah, and run `plan` in it
	bash scripts/build_image.sh

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lbsync needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing lbsync[$*] into .venv"
	@$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[$*]'
	@touch $@
