# Each target sets up what it needs. docs/reproducing.md explains the options.

# Set with "=", so that only the command line changes them, and a stray environment variable does not.
STUDY =
NOTEBOOKS =
LOG =
POOL =
GRID =
JOBS =
CHECK =
UPGRADE =
SETUP = yes
PORT ?= 8866
export STUDY NOTEBOOKS LOG POOL GRID JOBS

export GAR_DATA_DIR ?= $(CURDIR)/data/raw
export JUPYTER_PREFER_ENV_PATH = 1
# Sums come out in the same order every time, and parallel jobs do not fight for the cores.
export OMP_NUM_THREADS = 1
export OPENBLAS_NUM_THREADS = 1
export MKL_NUM_THREADS = 1
export VECLIB_MAXIMUM_THREADS = 1
# pip is told to compile nothing, so Python must keep the bytecode of what it does import.
unexport PYTHONDONTWRITEBYTECODE

ifeq ($(SETUP),no)
PY = python
else
PY = .venv/bin/python
needs = .venv/.has-$(1)
export PATH := $(CURDIR)/.venv/bin:$(PATH)
endif

NEW_ENOUGH = -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 python; do $$p $(NEW_ENOUGH) && echo $$p && exit; done; echo python3)
INSTALL = -m pip install --quiet --disable-pip-version-check --no-compile
PYTEST = $(PY) -m pytest --numprocesses $(or $(JOBS),2) --dist loadscope
SLOW_NOTEBOOKS = 06 07 09 12 13
PIN = .venv/bin/uv pip compile pyproject.toml --quiet --universal --python-version 3.11 --fork-strategy fewest \
	--no-header --no-annotate $(if $(UPGRADE),--upgrade)

.PHONY: help reproduce lab dashboard test test-full bench pins clean
.PRECIOUS: %/.created

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / {printf "  make %-10s %s\n", $$1, $$2}' Makefile
	@echo
	@echo '  make reproduce STUDY=demo NOTEBOOKS="02 04"    only these; the other sections are kept'
	@echo '  make reproduce LOG=runs.csv POOL=pool.toml     your own log, into reports/local/'
	@echo '  make reproduce CHECK=yes                       compare with reports/, and write nothing'
	@echo '  make TARGET SETUP=no                           in the active environment, such as conda'

reproduce: $(call needs,workbench) ## Run the notebooks on every study, and write reports/
	@$(PY) -m workbench.reproduce --study "$$STUDY" --notebooks "$$NOTEBOOKS" --jobs "$${JOBS:-0}" \
		--log "$$LOG" --pool "$$POOL" --grid "$$GRID" $(if $(CHECK),--check)

lab: $(call needs,workbench) ## Open the notebooks in JupyterLab
	$(PY) -m jupyterlab notebooks/00_tour.ipynb --ServerApp.root_dir=. \
		--ServerApp.tornado_settings="{'websocket_max_message_size': 524288000}" $(if $(filter 0,$(shell id -u)),--allow-root)

dashboard: $(call needs,workbench) ## Serve the dashboard at http://127.0.0.1:8866 (or PORT=...)
	$(PY) -m voila notebooks/dashboard.ipynb --Voila.ip=127.0.0.1 --port=$(PORT) --Voila.port_retries=0 --no-browser

test: $(call needs,test) ## Run ruff, mypy, import-linter, the tests, the doctests, and the quick notebooks against its saved numbers
	$(PY) -m ruff check
	$(PY) -m ruff format --check
	$(PY) -m mypy gar workbench
	lint-imports --no-cache --no-logo
	$(PYTEST) --nbval --nbval-current-env notebooks tests gar workbench \
		$(foreach n,$(SLOW_NOTEBOOKS),--ignore-glob 'notebooks/$(n)_*')

test-full: export GAR_GATEWAY_PYTHON ?= $(CURDIR)/.venv-gateway/bin/python
test-full: $(call needs,test-full) .venv-gateway/.has-litellm ## Run the slow tests: real studies, Chromium, the wheel, LiteLLM, PostgreSQL
	$(PY) tests/postgres.py
	$(PYTEST) -m full

bench: $(call needs,test-full) ## Run the benchmarks behind docs/performance.md
	$(PY) -m benchmarks

pins: .venv/.created ## Bring the constraints files in line with pyproject.toml (UPGRADE=yes: newest versions)
	.venv/bin/python $(INSTALL) uv
	$(PIN) --extra test-full --output-file constraints.txt
	$(PIN) --extra litellm --output-file constraints-gateway.txt

clean: ## Remove the environments and caches. Downloads and reports stay
	rm -rf .venv .venv-gateway .postgres .hypothesis .mypy_cache .pytest_cache .ruff_cache build dist
	find . -name .git -prune -o \( -name __pycache__ -o -name .ipynb_checkpoints \) -prune -exec rm -rf {} +

%/.created:
	@$(PYTHON) $(NEW_ENOUGH) || { echo "GAR needs Python 3.11 or newer, and '$(PYTHON)' is: $$($(PYTHON) -V 2>&1)." \
		"Install one, and if make does not find it, add PYTHON=/path/to/python." >&2; exit 1; }
	test -x $*/bin/pip || $(PYTHON) -m venv $*
	@touch $@

.venv/.has-%: pyproject.toml constraints.txt .venv/.created
	@echo "Installing GAR and its '$*' extra in .venv. The first time takes a minute or two."
	$(PY) $(INSTALL) --constraint constraints.txt --editable ".[$*]"
	@touch $@

# LiteLLM pins many packages, so it gets an environment of its own.
.venv-gateway/.has-litellm: pyproject.toml constraints-gateway.txt .venv-gateway/.created
	.venv-gateway/bin/python $(INSTALL) --constraint constraints-gateway.txt --editable ".[litellm]"
	@touch $@
