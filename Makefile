PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder

.PHONY: up check test test-docker test-sip lint install clients redis programs recordings pins

up: install redis  ## Serve on port 8000. Pass flags as ARGS="--engine echo".
	@exec $(BIN)/stayline up $(ARGS)

check: lint redis  ## The lint, and the tests that need no models and cause no faults.
	$(PYTEST) -m "not models and not slow" $(ARGS)

test: install clients redis programs recordings  ## Run every test, with branch coverage. Pass pytest's arguments as ARGS.
	$(BIN)/stayline download --preset small
	$(PYTEST) --cov $(ARGS)

test-docker: install redis  ## The Compose files on your Docker engine. After `make test`, ARGS="-m models" runs the worker's image.
	DOCKER_HOST=$$(docker context inspect --format '{{.Endpoints.docker.Host}}') \
		$(BIN)/pytest tests/deploy/docker --timeout 1800 -m "not models" $(ARGS)

test-sip: install redis programs  ## The tests with a real Asterisk, which is taken from Debian unstable.
	$(BIN)/python scripts/asterisk.py
	$(BIN)/python scripts/bootstrap.py softphone
	$(BIN)/stayline download --preset small
	$(BIN)/pytest -m sip $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(PYTHON) scripts/bootstrap.py extras

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	@$(PYTHON) scripts/bootstrap.py environment
	@touch $@

clients: .tools/clients/.installed  ## The third-party clients that the examples use, each in its own environment.

.tools/clients/.installed: $(wildcard examples/requirements/*.txt) scripts/bootstrap.py | .venv/.installed
	@$(PYTHON) scripts/bootstrap.py clients
	@touch $@

redis: install
	@$(BIN)/python scripts/bootstrap.py redis

programs: install  ## What the tests need beside Redis: HAProxy, Chromium, MinIO, llama.cpp and Docker Compose.
	@$(BIN)/python scripts/bootstrap.py programs

recordings:  ## Real speech in English, Spanish and French, for the tests.
	@$(PYTHON) scripts/recordings.py

pins:  ## Compile constraints.txt and examples/requirements again after a change to the dependencies.
	@$(PYTHON) scripts/bootstrap.py pins
