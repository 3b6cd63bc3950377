PYTHON ?= python3
BIN := .venv/bin
# Most tests wait on a terminal or a child process, so more workers than cores still helps.
WORKERS ?= 5

# Without cached bytecode every start compiles gputop again, which doubles the time of the tests.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test system-test lint faults bench hardware screenshots

run: .venv/has-app
	@$(BIN)/gputop; status=$$?; [ $$status = 3 ] || exit $$status; \
	echo "No GPU to show here: opening the demo." >&2; sleep 2; exec $(BIN)/gputop --demo

test: .venv/has-test
	$(BIN)/pytest -q -n $(WORKERS) --dist worksteal

system-test: .venv/has-dev .venv-jobs/ready .venv-mlte/ready
	$(BIN)/pytest -q -m system

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/has-test
	$(BIN)/python -m tests.rig.faults $(CURDIR)/$(BIN)/gputop

bench: .venv/has-test .venv-peers/ready
	PATH='$(CURDIR)/.venv-peers/bin':"$$PATH" $(BIN)/python -m benchmarks.dashboard $(ARGS)

# On a real GPU, for example: make hardware ARGS='figures --python /opt/torch/bin/python'
SAVE ?= build/hardware
hardware: .venv/has-app
	$(BIN)/python -m benchmarks.hardware --save '$(SAVE)' $(ARGS)

screenshots: .venv/has-dev
	$(BIN)/python -m screenshots.generate

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/has-app: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e .
	@touch $@

.venv/has-test .venv/has-dev: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -e '.[$*]'
	@touch $@

# PyTorch and Jupyter, which only the system tests run, and which are too large for the everyday environment.
.venv-jobs/ready: tests/real-jobs.txt
	$(PYTHON) -m venv .venv-jobs
	.venv-jobs/bin/pip install -q --disable-pip-version-check --no-compile -r $<
	@touch $@

# The programs that gputop is compared with. nvitop would replace the everyday nvidia-ml-py with an older one.
.venv-peers/ready:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q --disable-pip-version-check nvitop gpustat
	@touch $@

# MLTE brings a hook that runs whenever Python starts, and would slow every other test and benchmark.
.venv-mlte/ready: pyproject.toml
	$(PYTHON) -m venv .venv-mlte
	.venv-mlte/bin/pip install -q --disable-pip-version-check -e '.[mlte]'
	@touch $@
