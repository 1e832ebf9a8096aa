# README.md explains the targets, and gives the plain commands for Windows.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
BUILD := $(BIN)/jupyter-book build . --warningiserror --keep-going
UNIT := pytest tests --ignore=tests/book
CHECK_PYTHON = @$(PYTHON) -c 'import sys; v = sys.version_info[:2]; (3, 11) <= v <= (3, 14) or sys.exit("This book needs Python 3.11 to 3.14, and $(PYTHON) is %d.%d. Name another, as in: make book PYTHON=python3.13" % v)'
OWN_TARGET := large_models or colab or dockerfile
OFFLINE := not (hub or extra or $(OWN_TARGET))

.PHONY: book chapter lab test test-book test-package test-large-models test-colab test-tensorflow
.PHONY: unit unit-newest test-dockerfile lint notebooks diff bench budgets gpu
.PHONY: pdf picture bench-pages assignment grade colab-branch test-all test-extra

book: $(READY)
	$(BUILD) --all

# Sphinx runs again only the notebooks that changed.
chapter: $(READY)
	@test -f "book/$(NAME).ipynb" || { echo "Give a notebook in book/, as in: make chapter NAME=gating"; exit 2; }
	touch "book/$(NAME).ipynb"
	$(BUILD)

# These two need Chromium.
pdf: book
	$(BIN)/python book/_ext/pdf.py

picture: $(READY)
	$(BIN)/python book/_ext/picture.py

# After make book, for a book that is published by hand.
colab-branch: $(READY)
	$(BIN)/python book/_ext/publish.py

lab: $(READY)
	$(BIN)/jupyter lab book

assignment: $(READY)
	$(BIN)/python -m assignment make

grade: $(READY)
	$(BIN)/python -m assignment grade "$(or $(FOLDER),submissions)"

unit: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/$(UNIT) -n 2 --dist worksteal -m '$(OFFLINE) and not slow'

# In a new environment each time, so that the newest is really the newest.
unit-newest:
	$(PYTHON) -m venv --clear .venv-newest
	grep -vE '^(torch|transformers|huggingface_hub)==' requirements.txt > .venv-newest/others.txt
	.venv-newest/bin/pip install --quiet -r .venv-newest/others.txt -e .
	.venv-newest/bin/pip install --quiet --upgrade torch transformers
	.venv-newest/bin/pip freeze | grep -E '^(torch|transformers)=='
	.venv-newest/bin/$(UNIT) -m '$(OFFLINE)'

# Two things at a time, each with one thread. pyproject.toml leaves the extra tests out.
test: $(READY)
	OMP_NUM_THREADS=1 $(MAKE) -j 2 book test-package
	$(MAKE) --assume-old=book test-book

test-book: book
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --nbval-lax --nbval-current-env book tests/book

test-package: $(READY)
	$(BIN)/$(UNIT)

test-all: test
	$(MAKE) test-extra

test-extra: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile -m '(hub or extra) and not ($(OWN_TARGET))'

test-large-models: $(READY)
	$(BIN)/pytest -m large_models

test-colab: $(READY) .venv-colab/ready
	$(BIN)/pytest -m colab

test-tensorflow: .venv-tensorflow/ready
	KERAS_BACKEND=tensorflow .venv-tensorflow/bin/pytest tests/test_keras.py

test-dockerfile: $(READY)
	$(BIN)/pytest -m dockerfile

bench: $(READY)
	$(BIN)/python -m benchmarks

# In the Python that is already there: it needs only torch, transformers and pytest.
gpu:
	$(PYTHON) -m pytest tests/fast tests/layers tests/lab/test_training.py -k "cuda or mps or torchrun"
	$(PYTHON) -m benchmarks

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

notebooks: $(READY)
	$(BIN)/python book/_ext/notebooks.py

# git diff, with each notebook as plain text. SINCE=main compares with that commit.
diff:
	@git -c diff.notebook.textconv='$(PYTHON) book/_ext/as_text.py' diff $(SINCE)

budgets: book
	$(BIN)/python -m benchmarks.budgets

bench-pages: book
	$(BIN)/python -m benchmarks.pages
	$(BIN)/python -m benchmarks.workbench
	$(BIN)/python -m benchmarks.playground

$(READY): requirements.txt pyproject.toml
	$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt -e .
	touch $@

COLAB_PYTHON ?= python3.13
.venv-colab/ready: tests/book/requirements-colab.txt pyproject.toml
	$(COLAB_PYTHON) -m venv .venv-colab
	.venv-colab/bin/pip install --quiet -r $< -e .
	touch $@

.venv-tensorflow/ready: requirements.txt pyproject.toml
	$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv-tensorflow
	.venv-tensorflow/bin/pip install --quiet $$(grep -E '^(torch|keras|pytest|pytest-timeout)==' requirements.txt) tensorflow -e .
	touch $@
