# Needs Python 3.11 or later. Every target makes .venv, and fetches the programs that it runs into .tools.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Tests and measurements run on the image's Python, which is fetched like the other programs.
BIN_313 := .venv-3.13/bin
INSTALLED_313 := .venv-3.13/installed
# More workers than CI has cores, since the end-to-end tests mostly wait.
WORKERS ?= 4
# Tests start hundreds of processes, and without stored bytecode each compiles every module that it imports.
unexport PYTHONDONTWRITEBYTECODE
# A file's tests share their set-up, and tests/conftest.py chooses the order of the files.
PYTEST := -m pytest -ra --dist loadfile --no-loadscope-reorder

.PHONY: run demo manifests test test-slow test-node lint bench differential chainsaw load plot soak memory fuzz clean

run: $(INSTALLED)
	$(BIN)/admission-proxy serve --example $(ARGS)

demo: $(INSTALLED)
	$(BIN)/python -m tests.tools.programs etcd kube-apiserver kubectl
	@$(BIN)/python -m tests.tools.demo

manifests: $(INSTALLED)
	$(BIN)/python -m tests.tools.manifests

test: $(INSTALLED_313)
	$(BIN)/python -m tests.tools.programs etcd kube-apiserver kubectl helm
	$(BIN_313)/python $(PYTEST) -m 'not slow' --numprocesses $(WORKERS) $(ARGS)
	$(if $(ARGS),,$(BIN)/python $(PYTEST) -m 'not slow' --numprocesses 2 tests/unit)

test-slow: $(INSTALLED_313)
	$(BIN)/python -m tests.tools.programs etcd kube-apiserver kubectl helm cosign crane docker-registry
	$(BIN_313)/python -m pip install --quiet --constraint .pins/python.txt --editable '.[oracle]'
	$(BIN_313)/python $(PYTEST) -m slow --numprocesses 2 $(ARGS)

test-node: $(INSTALLED)
	$(BIN)/python -m tests.node $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(INSTALLED_313)
	$(BIN_313)/python -m tests.bench $(ARGS)

differential: $(INSTALLED)
	$(BIN)/python -m tests.differential $(ARGS)

chainsaw: $(INSTALLED_313)
	$(BIN)/python -m tests.tools.programs etcd kube-apiserver kubectl
	$(BIN_313)/python -m tests.chainsaw --relax wording --also scan $(ARGS)

load: $(INSTALLED_313)
	$(BIN_313)/python -m tests.bench.under_k6 $(ARGS)

plot: $(INSTALLED_313)
	$(BIN_313)/python -m tests.bench.plot $(ARGS)

soak: $(INSTALLED_313)
	$(BIN_313)/python -m tests.soak $(ARGS)

memory: $(INSTALLED_313)
	$(BIN_313)/python -m tests.tools.programs etcd kube-apiserver kubectl
	$(BIN_313)/python -m tests.memory $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint .pins/python.txt --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

clean:
	rm -rf .venv .venv-3.13 .tools

$(INSTALLED): pyproject.toml .pins/python.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint .pins/python.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q proxy
	touch $@

$(INSTALLED_313): $(INSTALLED) .pins/programs.txt
	"$$($(BIN)/python -m tests.tools.programs --path python3.13)" -m venv --clear .venv-3.13
	$(BIN_313)/python -m pip install --quiet --only-binary :all: --constraint .pins/python.txt --editable '.[dev]'
	$(BIN_313)/python -m compileall -q proxy
	touch $@
