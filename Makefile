PYTHON ?= python3
VENV ?= .venv
READY := $(VENV)/.ready
# DVC's stages run the `python` on PATH.
RUN := PATH="$(abspath $(VENV))/bin:$$PATH"

.PHONY: setup reproduce test lint benchmark publish pin

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	test -x $(VENV)/bin/python || $(PYTHON) -m venv $(VENV)
	$(RUN) python -m pip install --constraint constraints.txt --editable ".[dev]"
	@# Switches telemetry off for a bare `mlflow ui` too, which runs none of our code.
	echo 'import os; os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true"); os.environ.setdefault("MLFLOW_MODEL_CATALOG_URI", "")' \
		> "$$($(RUN) python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/mirrorlab-no-telemetry.pth"
	touch $@

reproduce: $(READY)
	@# A downloaded archive has no git history.
	@test -e .git || $(RUN) dvc config --local core.no_scm true
	@$(RUN) dvc repro

test: $(READY)
	$(RUN) python -m pytest

lint: $(READY)
	$(RUN) ruff check .
	$(RUN) ruff format --check .
	$(RUN) mypy

benchmark: $(READY)
	$(RUN) python -m pip install --quiet --constraint constraints.txt --editable ".[dev,benchmark]"
	for name in optimizer_step linear_sweep linear_solvers linear_classifiers completion svm scaled_gradient fit folder; do \
		$(RUN) python -m benchmarks.$$name || exit; \
	done
	$(RUN) python -m benchmarks.epoch $(ARGS)

publish: $(READY)
	$(RUN) python -m src.publish $(ARGS)

# Rewrite the list of tested versions from the current environment.
pin:
	echo "# The tested versions. Written by: make pin" > constraints.txt
	$(RUN) python -m pip freeze --exclude-editable | grep -viE '^(nvidia-|cuda-|triton)' >> constraints.txt
