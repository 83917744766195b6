# `make demo` and `make test` need only Python and make: both first install into .conda/.

PYTHON ?= python3
BIN := .conda/bin
INSTALLER := .conda/.installer
STAMP := .conda/.installed
DEMO := output/demo

# Run the checkout's code, and keep packages in the user's home folder out of the environment.
export PYTHONPATH := $(CURDIR)/projects$(if $(PYTHONPATH),:$(PYTHONPATH))
export PYTHONNOUSERSITE := 1
export PIP_ROOT_USER_ACTION := ignore

.PHONY: demo test lint env

demo: env
	rm -rf $(DEMO)
	$(BIN)/python tools/surface_data.py $(DEMO)/data
	$(BIN)/python train_net.py --config-file configs/Demo.yaml
	$(BIN)/python -m unet_command predict $(DEMO)/run/model_final.pth $(DEMO)/data/images/val --output $(DEMO)/predictions
	@echo
	@echo "Masks and overlays are in $(DEMO)/predictions. Open the report in a browser:"
	@echo "  $(CURDIR)/$(DEMO)/run/report.html"

test: lint
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 -q

lint: env
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -m mypy
	$(BIN)/lint-imports --no-logo

env: $(STAMP)

$(STAMP): environment.yml
	$(PYTHON) -m venv --clear $(INSTALLER)
	$(INSTALLER)/bin/python -m pip install --quiet "py-rattler<0.31" pyyaml
	$(INSTALLER)/bin/python tools/create_env.py .conda
	$(BIN)/python -m pip install --quiet --no-deps openvino  # Without its telemetry package
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
