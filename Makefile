PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo serve test soak bench lint

demo: $(VENV)/.example
	$(BIN)/python manage.py demo

serve: $(VENV)/.example
	$(BIN)/python manage.py serve $(if $(PORT),--port $(PORT))

# The suite runs once per database. ARGS goes to pytest.
test: $(VENV)/.dev
	TEST_DATABASE=sqlite $(BIN)/pytest $(ARGS)
	@if $(BIN)/python -c "from tests.support.servers import PostgreSQL as S; exit(not S.is_installed())"; \
	then set -x; TEST_DATABASE=postgresql $(BIN)/pytest $(ARGS); \
	else echo "SKIPPED: every test on PostgreSQL, whose server programs are not installed."; \
		test -z "$(NO_SKIPS)"; fi

# ARGS="--timers 120000 --faults 120" is a long one.
soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak $(ARGS)

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	DATABASE_URL=sqlite://:memory: $(BIN)/python manage.py makemigrations --check --dry-run

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp file per extra. PINS narrows versions: PINS="'django==5.2.*'".
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]" $(PINS)
	touch $@
