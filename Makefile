# Needs Python 3.11 or later. Every target makes .venv, and fetches the programs that it runs into .tools.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: run demo manifests test lint bench differential load plot soak memory fuzz clean

run: $(INSTALLED)
	$(BIN)/admission-proxy serve --example $(ARGS)

demo: $(INSTALLED)
	$(BIN)/python -m tests.tools.programs etcd kube-apiserver kubectl
	@$(BIN)/python -m tests.tools.demo

manifests: $(INSTALLED)
	$(BIN)/python -m tests.tools.manifests

test: $(INSTALLED)
	$(BIN)/python -m tests.tools.programs etcd kube-apiserver kubectl helm
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy --strict
	$(BIN)/lint-imports

bench: $(INSTALLED)
	$(BIN)/python -m tests.bench $(ARGS)

differential: $(INSTALLED)
	$(BIN)/python -m tests.differential $(ARGS)

load: $(INSTALLED)
	$(BIN)/python -m tests.bench.under_k6 $(ARGS)

plot: $(INSTALLED)
	$(BIN)/python -m tests.bench.plot $(ARGS)

soak: $(INSTALLED)
	$(BIN)/python -m tests.soak $(ARGS)

memory: $(INSTALLED)
	$(BIN)/python -m tests.tools.programs etcd kube-apiserver kubectl
	$(BIN)/python -m tests.memory $(ARGS)

fuzz: $(INSTALLED)
	$(BIN)/python -m pip install --quiet --constraint .pins/python.txt --editable '.[fuzz]'
	$(BIN)/python -m tests.fuzz $(ARGS)

clean:
	rm -rf .venv .tools

$(INSTALLED): pyproject.toml .pins/python.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint .pins/python.txt --editable '.[dev]'
	$(BIN)/python -m compileall -q proxy
	touch $@
