# Every target sets up what it needs, so each works in a fresh clone.

BIN := .venv/bin
READY := .venv/.installed
UV := $(or $(shell command -v uv),.tools/bin/uv)
GET_UV := $(filter .tools/%,$(UV))
BENCH ?=
NEIGHBOURS := pymc-extras pymc-marketing pymc-bart

.PHONY: install demo test lint reference ecosystem bench notebooks docs constraints

install: $(READY)

demo: $(READY)
	$(BIN)/bayescv demo

test: $(READY)
	$(BIN)/python -m pytest -n auto --ignore=tests/reference --ignore=tests/manual \
		--ignore=tests/ecosystem tests

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Checks on data that cannot be shipped need BAYESCV_REFERENCE: see tests/reference/scores/README.md.
reference: $(READY)
	$(BIN)/python -m pytest -n auto -rPfEs --dist worksteal tests/reference

# Installs bayescv beside the packages that its users work with. Their newest releases are pinned
# first, each on its own, or a clash with our bounds would silently be settled by an old release.
# Bambi is the exception: it is the newest release that our extra allows.
ecosystem: | $(BIN)/python $(GET_UV)
	"$(UV)" venv --quiet --clear --python $(BIN)/python .ecosystem
	printf '%s\n' $(NEIGHBOURS) | "$(UV)" pip compile --quiet --python .ecosystem/bin/python \
		--no-deps --refresh --no-header --no-annotate - -o .ecosystem/newest.txt
	"$(UV)" pip install --quiet --python .ecosystem/bin/python \
		--requirements .ecosystem/newest.txt --editable '.[bambi]' pytest pytest-xdist hypothesis
	.ecosystem/bin/python -m pytest -n auto --dist worksteal tests/ecosystem tests/backend

bench: $(READY)
	$(BIN)/python -m bench $(BENCH)
	$(if $(BENCH),,$(BIN)/python -m bench.evidence)

notebooks: $(READY)
	$(BIN)/python -m pytest -n auto --dist worksteal tests/manual/test_notebooks.py

# BAYESCV_WRITE_DOCS=1 also saves the fresh output and pictures of the examples.
docs: $(READY)
	$(BIN)/mkdocs build --strict
	$(BIN)/python -m pytest -n auto --dist worksteal tests/manual/test_docs.py

# Pins new dependencies and keeps the other pins. Delete constraints.txt first to upgrade them all.
constraints: | $(BIN)/python $(GET_UV)
	"$(UV)" pip compile --quiet --all-extras --no-header --no-annotate pyproject.toml -o constraints.txt

$(READY): pyproject.toml constraints.txt $(wildcard models/stackloss/*.*) | $(BIN)/python $(GET_UV)
	"$(UV)" pip install --quiet --python $(BIN)/python --compile-bytecode --reinstall-package bayescv \
		--constraints constraints.txt --all-extras --requirements pyproject.toml --editable .
	touch $@

# uv takes a Python 3.12 from PATH or from pyenv, and otherwise downloads one.
$(BIN)/python: | $(GET_UV)
	PATH="$$PATH:$$(pyenv prefix 3.12 2>/dev/null)/bin" "$(UV)" venv --quiet --seed --python 3.12 .venv
	@echo "Installing into .venv. The first time takes a few minutes."

# Any Python 3 can install uv. Leaving the clone stops pyenv from insisting on .python-version.
.tools/bin/uv:
	cd / && python3 -m venv "$(CURDIR)/.tools"
	.tools/bin/python -m pip install --quiet uv
