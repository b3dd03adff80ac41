# make study ARGS="01 06 08 -p preset smoke"    ARGS goes to the target's command
# make test PYTHON=/path/to/python3.12          the Python that .venv is created from

BIN := .venv/bin
LAB_SETTINGS := .venv/share/jupyter/lab/settings
SUPPORTED := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
CANDIDATES := $(if $(PYTHON),"$(PYTHON)",python3 python3.13 python3.12 python3.11 python)
RUN := $(BIN)/python -m nbhelpers run
DEMO := $(foreach name,$(sort $(notdir $(wildcard notebooks/[0-9][0-9]_*.ipynb))),demo-$(firstword $(subst _, ,$(name))))
# The tests' networks are too small to keep several cores busy, so each core takes files of its own.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
HALF_THE_CORES := import joblib; print(max(joblib.cpu_count(only_physical_cores=True) // 2, 1))

.PHONY: study test quick gpu-check lab bench outputs results install $(DEMO)

study: install
ifdef ARGS
	$(RUN) $(ARGS)
else
	@OMP_NUM_THREADS=$$($(BIN)/python -c '$(HALF_THE_CORES)') $(MAKE) --silent -j2 $(DEMO)
	@cp runs/reproduce/notebooks/18_reproduce.ipynb runs/demo/notebooks/
	@printf '\nDone. Run `make lab`, open runs/demo/notebooks, and start with 01_data_prep.\n'
endif

# The demo's networks are too small to keep several cores busy, so two notebooks run at a time.
# Each waits for those whose runs it shows. 13 adds a run, so it follows those that show them all.
# 00 and 18 need none, and are left for when a core falls idle.
$(DEMO): demo-%:
	@$(RUN) $*
demo-02 demo-06: demo-01
demo-03: demo-02
demo-04: demo-03
demo-05: demo-04
demo-07: demo-06
demo-11: demo-02 demo-07
demo-12: demo-03 demo-07
demo-08 demo-09 demo-10: demo-05 demo-07
demo-13: demo-08 demo-09 demo-10
demo-14: demo-13
demo-15 demo-16: demo-14
demo-17: demo-16
demo-00 demo-18: demo-10

test: install .venv/.fresco
	$(PYTEST) $(ARGS)

quick: install .venv/.fresco
	$(PYTEST) -m "not slow" $(ARGS)

gpu-check: install
	bash scripts/gpu_check.sh

# No news feed, update check or extension store: nothing leaves the machine.
lab: install
	mkdir -p $(LAB_SETTINGS)
	echo '{"@jupyterlab/apputils-extension:notification": {"fetchNews": "false"}}' > $(LAB_SETTINGS)/overrides.json
	JUPYTER_PREFER_ENV_PATH=1 $(BIN)/python -m jupyterlab \
		--LabApp.default_url=/lab/tree/notebooks \
		--LabApp.news_url=None \
		--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate \
		--LabApp.extension_manager=readonly $(ARGS)

bench: install .venv/.fresco
	$(BIN)/python -m pip install --quiet --no-deps belt-nlp==1.1.0
	$(BIN)/python benchmarks/side_by_side.py $(ARGS)

outputs: install
	$(BIN)/python scripts/refresh_outputs.py $(ARGS)

results: install
	$(BIN)/python scripts/write_results.py $(ARGS)

install: .venv/.installed

.venv/.installed: requirements.txt pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet -r requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	touch $@

# The tests compare HiSAN with FrESCO's, and need only its model code.
.venv/.fresco: | .venv/.installed
	$(BIN)/python -m pip install --quiet --no-deps nci-fresco==0.2.6
	touch $@

# pip, not python: a venv that failed half-way has only the latter.
$(BIN)/pip:
	@for python in $(CANDIDATES); do \
		if "$$python" -c '$(SUPPORTED)' 2>/dev/null; then \
			echo "Creating .venv with $$("$$python" --version). The first install takes a few minutes."; \
			exec "$$python" -m venv .venv; \
		fi; \
	done; \
	echo 'This study needs Python 3.11, 3.12 or 3.13 (gensim has no wheel for 3.14). Tried: $(CANDIDATES).' >&2; \
	echo 'Install one, or name it: make PYTHON=/path/to/python3.13' >&2; \
	exit 1
