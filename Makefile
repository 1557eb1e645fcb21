PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed

.PHONY: install install-suites run test test-extended test-fast test-slurm lint benchmarks

install: $(INSTALLED)

$(INSTALLED): pyproject.toml envs/constraints.txt
	$(PYTHON) .ci/check_system.py
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet --constraint envs/constraints.txt --editable ".[dev]"
	touch $@

# DMControl and ViZDoom, for the ATC study beyond Atari. Their tests are skipped without them.
install-suites: install
	"$(BIN)/python" -m pip install --quiet --constraint envs/constraints.txt --editable ".[control,first-person]"

run: install
	PATH="$(BIN):$$PATH" snakemake --cores all

# The tests start hundreds of jobs, and without bytecode each would compile the package again.
PYTEST = PATH="$(BIN):$$PATH" PYTHONDONTWRITEBYTECODE= pytest --numprocesses auto --dist loadfile
# Earlier releases, the wheel, the docs' examples, gsutil, GPU code and the other suites. CI runs these after `make test`.
EXTENDED := tests/released tests/project/test_wheel.py tests/project/test_doc_examples.py tests/data/test_gsutil.py \
	tests/training/test_fake_cuda.py tests/training/test_processes.py tests/cost/test_doctor_gpu.py \
	tests/suites/test_control.py tests/suites/test_first_person.py tests/study/test_suite_studies.py

test: install
	$(PYTEST) $(addprefix --ignore=,$(EXTENDED))

test-extended: install
	$(PYTEST) $(EXTENDED)

test-fast: install
	$(PYTEST) -m "not slow"

# The workflow through a real SLURM, on loopback in namespaces of its own. Needs root, slurm-wlm, munge and iproute2.
test-slurm: install
	PATH="$(BIN):$$PATH" tests/slurm/cluster.sh pytest tests/slurm/check_cluster.py

# Rewrites the table in docs/performance.md. Needs Linux, an idle machine and 8 GB of memory.
benchmarks: install
	"$(BIN)/python" -m pip install --quiet --constraint envs/constraints.txt --editable ".[benchmarks]"
	"$(BIN)/python" -m benchmarks

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports" --no-cache
	PATH="$(BIN):$$PATH" snakefmt --check Snakefile rules
