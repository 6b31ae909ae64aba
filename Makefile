# Every target sets up what it needs, in .venv and .tools. `make help` lists them.
PYTHON ?= python3
DATA = data
OUTPUT = output
WORKERS = 5
BENCH = accuracy loop shards scaling render check launcher pauses goodput election cluster recovery large fine_tuning
PIP := .venv/bin/python -m pip install --quiet --constraint constraints.txt
FOR_TEST = .tools/python39/.installed .tools/wheels/.installed
FOR_E2E = .venv/tensorflow/.installed .tools/cluster/.installed .tools/bucket/.installed .tools/helm3/.installed .tools/helm4/.installed
ELSEWHERE = e2e controllers gpu drills images install slow
CONTROLLERS = $(notdir $(wildcard tests/lab/tools/*))
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(PATH)

.PHONY: help install install-render install-dev install-controllers run test slow e2e controllers lab drill images gpu bench picture lint generate
.DELETE_ON_ERROR:

help:
	@sed -n 's/^\([a-z0-9-]*\):.*## /\1\t/p' $(MAKEFILE_LIST) | expand -t 21

install: install-render .venv/.train ## the CLI, the function, kustomize, kubectl and PyTorch

install-render: .venv/.render .tools/.installed ## the same without PyTorch: enough to render and apply

install-dev: install .venv/.dev $(FOR_TEST) $(FOR_E2E) .tools/lint/.installed ## all that lint, test and e2e need

install-controllers: $(CONTROLLERS:%=.tools/addons/%/.installed) ## build the controllers that the tests use; needs Go

run: install ## train on Fashion-MNIST with two ranks, on this machine
	@.venv/bin/python scripts/fashion_mnist.py "$(DATA)"
	.venv/bin/torchgang local examples/quickstart/run.yaml --data-dir "$(DATA)" --output-dir "$(OUTPUT)"

test: install .venv/.dev $(FOR_TEST) ## the tests that need no cluster or other server
	.venv/bin/pytest $(ELSEWHERE:%=--ignore tests/%) --numprocesses $(WORKERS) --dist loadgroup $(ARGS)

slow: install .venv/.dev $(FOR_TEST) ## the tests that install packages, or run the manual's commands that train, such as the drills
	.venv/bin/pytest tests/install tests/slow --numprocesses 2 --dist loadfile $(ARGS)

e2e: install .venv/.dev $(FOR_E2E) ## train on a real two-node cluster, started here (Linux, root)
	.venv/bin/pytest tests/e2e --verbose --durations 0 --durations-min 20 $(ARGS)

controllers: install .venv/.dev $(FOR_E2E) install-controllers ## train there under the real Kueue, Volcano, JobSet, Trainer, Flux and Argo CD
	.venv/bin/pytest tests/controllers --verbose --numprocesses 3 --dist loadgroup --timeout 900 --durations 0 --durations-min 60 $(ARGS)

lab: install .venv/.dev .tools/cluster/.installed ## a shell beside a test cluster, with ADDONS="kueue volcano flux argocd"
	.venv/bin/python -m tests.lab $(ADDONS)

drill: install .venv/.dev ## evict and kill the examples of users' own loops; downloads a small model
	.venv/bin/pytest tests/drills --verbose $(ARGS)

images: install .venv/.dev ## run the Dockerfiles' steps with no Docker; downloads what they do
	.venv/bin/pytest tests/images --verbose $(ARGS)

gpu: install .venv/.dev ## test and benchmark the CUDA path; needs an NVIDIA GPU
	DRILL_GPUS=1 .venv/bin/pytest tests/gpu tests/slow/test_transformer.py $(ARGS)
	@.venv/bin/python scripts/fashion_mnist.py data
	PYTHONPATH=trainer:trainer/classifier .venv/bin/torchrun --module bench.gpu

bench: install .venv/.dev .tools/cluster/.installed .tools/torchft/.installed ## all benchmarks, or BENCH=name for some (two need root)
	@.venv/bin/python scripts/fashion_mnist.py data
	for name in $(BENCH); do PYTHONPATH=trainer:trainer/classifier .venv/bin/python -m bench.$$name || missed=1; done; test -z "$$missed"

picture: install ## draw the README's picture from a real run
	@.venv/bin/python scripts/fashion_mnist.py data
	.venv/bin/python scripts/record_run.py

lint: install .venv/.dev .tools/lint/.installed ## ruff, mypy, shellcheck, hadolint and actionlint
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.tools/lint/bin/shellcheck .ci/run tests/lab/cluster
	.venv/bin/hadolint images/*.Dockerfile
	.tools/lint/bin/actionlint -shellcheck .tools/lint/bin/shellcheck .github/workflows/*.yaml

generate: install-render ## rewrite the files that are generated from the code
	.venv/bin/python scripts/trainer_files.py
	.venv/bin/python scripts/generate.py

.venv/.created: constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "torchgang needs Python 3.11 or later: make PYTHON=python3.11")'
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	$(PIP) py-rattler
	@touch $@

.venv/.render: .venv/.created pyproject.toml
	$(PIP) --editable .
	@touch $@

.venv/.train: .venv/.render
	@echo "Installing PyTorch: several GB the first time."
	$(PIP) --editable '.[train]'
	@touch $@

.venv/.dev: .venv/.train
	$(PIP) --editable '.[dev]'
	@touch $@

# An environment of its own, and inside .venv, which the test cluster's pods can see.
.venv/tensorflow/.installed: | .venv/.created
	.venv/bin/python -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile tensorflow-cpu==2.22.0 keras==3.16.0
	@touch $@

# What an install of torchgang needs, so that the tests of installing reach no index.
.tools/wheels/.installed: pyproject.toml constraints.txt | .venv/.created
	.venv/bin/python -m pip wheel --quiet --constraint constraints.txt --wheel-dir $(@D) . hatchling
	rm $(@D)/torchgang-*.whl
	@touch $@

# A peer in the benchmarks. Installed apart and without its own requirements, which would replace PyTorch.
.tools/torchft/.installed: | .venv/.created
	.venv/bin/python -m pip install --quiet --target $(@D) --no-deps torchft==0.2.0
	.venv/bin/python -m pip install --quiet --target $(@D) opentelemetry-exporter-otlp-proto-http==1.39.0 opentelemetry-sdk==1.39.0
	@touch $@

.tools/.installed: scripts/install_tools.py | .venv/.created
	.venv/bin/python $< render .tools
	@touch $@

# Unoptimised, since the time goes into building these programs and not into running them.
.tools/addons/%/.installed: tests/lab/tools/%/go.mod tests/lab/tools/%/go.sum
	@command -v go >/dev/null || { echo "The controllers are built with Go 1.26 or later: install it." >&2; exit 1; }
	CGO_ENABLED=0 GOBIN=$(CURDIR)/$(@D) go -C $(<D) install -gcflags='all=-N -l -dwarf=false' -ldflags='-s -w' tool
	@touch $@

.tools/%/.installed: scripts/install_tools.py | .tools/.installed
	.venv/bin/python $< $* $(@D)
	@touch $@
