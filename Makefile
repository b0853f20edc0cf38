PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
export CCL_COMET_ENV ?= $(CURDIR)/.venv-comet

.PHONY: demo test gpu comet lint docs
.DELETE_ON_ERROR:

demo: .venv/installed
	rm -rf runs/demo
	examples/demo/run.sh runs/demo

test: .venv/installed
	"$(BIN)/pytest" --numprocesses 2 --dist worksteal

gpu: .venv/installed
	"$(BIN)/python" -m pip install --quiet --constraint constraints.txt liger-kernel
	"$(BIN)/python" scripts/check_gpu.py $(DATA)

# COMET cannot share .venv, and its tests skip until this has run.
comet: .venv/installed
	"$(BIN)/ccl" install-comet

lint: .venv/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

docs: .venv/installed
	"$(BIN)/mkdocs" build --strict

# Below Python 3.11 the dependency is official fairseq, whose omegaconf pin pip 24.1 and later reject.
# fairseq finds `--user-dir ccl_fairseq` only beside itself, where an editable install puts nothing: hence the link.
.venv/installed: pyproject.toml setup.py constraints.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install --quiet "pip==24.0; python_version < '3.11'" "pip>=24; python_version >= '3.11'"
	"$(BIN)/python" -m pip install --constraint constraints.txt --editable '.[benchmark,test,dev]'
	ln -sfn "$(CURDIR)/ccl_fairseq" "$$("$(BIN)/python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/ccl_fairseq"
	touch $@
