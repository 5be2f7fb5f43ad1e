PYTHON ?= python3
BIN := .venv/bin

.PHONY: up test lint install redis pins

up: install redis  ## Serve on port 8000. Pass flags as ARGS="--engine echo".
	@exec $(BIN)/stayline up $(ARGS)

test: install redis  ## Run every test. Pass pytest's arguments as ARGS.
	$(BIN)/stayline download
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) scripts/bootstrap.py environment
	@touch $@

redis: install
	@$(BIN)/python scripts/bootstrap.py redis

pins:  ## Compile constraints.txt again after a change to the dependencies.
	@$(PYTHON) scripts/bootstrap.py pins
