PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The version that the tests and figures were made with. The package itself takes any torch from 2.11.
TORCH ?= torch==2.13.0

.PHONY: install demo lint docs test test-all test-newest gpu bench benchmark results animation

install: $(VENV)/installed

# The package alone, which is all that the demo needs.
$(VENV)/runnable: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile "$(TORCH)"
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/installed: $(VENV)/runnable
	$(BIN)/pip install --quiet --no-compile --editable ".[dev]"
	touch $@

# Khronos's validator and SPZ's own reader; without npm their tests skip.
READERS := $(VENV)/node_modules/@adobe/spz
$(READERS): | $(VENV)/installed
	if command -v npm >/dev/null; then npm install --silent --no-save --prefix $(VENV) gltf-validator @adobe/spz; fi

demo: $(VENV)/runnable
	$(BIN)/endo4d demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Any broken link or anchor fails it.
docs: install
	$(BIN)/mkdocs build --strict

# Installing writes no bytecode. If Python may not either, every command that a test starts compiles PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

# Two processes share the cores, and OpenMP's idle threads would spin on them.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

test: lint docs $(READERS)
	$(PYTEST) -m "not slow"

# Without its dependencies: a torchvision built for another PyTorch would stop transformers from loading.
test-all: lint docs $(READERS)
	$(BIN)/pip install --quiet --no-compile --no-deps lpips
	$(PYTEST)
	$(MAKE) test-newest

# What a new user gets today. The environment is made afresh each time, or it would stop being the newest.
# Without the lower bound, the solver may take a newer Python with a PyTorch that is too old.
NEWEST := $(CURDIR)/build/newest
test-newest:
ifeq ($(shell command -v micromamba),)
	@echo "test-newest is skipped, because micromamba is not installed."
else
	rm -rf "$(NEWEST)"
	micromamba create --yes --quiet --prefix "$(NEWEST)" --override-channels --channel conda-forge \
		python pip "pytorch-cpu>=2.11"
	"$(NEWEST)/bin/python" -m pip install --quiet --no-compile --editable . hypothesis pytest
	OMP_NUM_THREADS=1 "$(NEWEST)/bin/python" -m pytest tests/test_newest.py tests/data/test_video*.py
endif

# It installs nothing: $(PYTHON) must have what docs/gpu.md lists.
gpu:
	$(PYTHON) -m endo4d doctor
	$(PYTHON) -m pytest -k "on_triton or on_gsplat" tests/backends tests/estimate/test_breaks.py \
		tests/train/test_highlights.py tests/export/test_cutaway.py
	$(PYTHON) benchmarks/gpu.py --write

# The scoreboard in a quick form, on all the footage in DATA. BENCH_FLAGS= gives the full one.
BENCH ?= build/bench
BENCH_FLAGS ?= --size 320 --frames :125
bench: install
	$(BIN)/python benchmarks/shared_clips.py "$(or $(DATA),$(error give the footage as DATA=FOLDER))" build/clips
	$(BIN)/endo4d bench build/clips --out "$(BENCH)" --preset fast --holdout 8 --no-report --overwrite --ray local \
		--depth-model shading $(BENCH_FLAGS)

benchmark: install
	$(BIN)/python benchmarks/speed.py

results: install
	$(BIN)/python benchmarks/results.py $(DATA)

animation: install
	$(BIN)/python docs/make_animation.py
