PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The tests run once for each of these databases.
DATABASES ?= sqlite postgresql
# How many test processes run side by side. "logical" is one for each core, and 0 suits a debugger.
WORKERS ?= logical
# The path of uv, to install with that instead of pip.
UV ?=

# The tests start hundreds of processes. Without cached bytecode each would compile the project.
unexport PYTHONDONTWRITEBYTECODE

# ARGS goes to pytest. It may select no test for one database, for which pytest exits with 5.
define each_database
@for database in $(DATABASES); do \
	if [ $$database = postgresql ] && ! $(BIN)/python -c \
		"from tests.support.servers import PostgreSQL; exit(not PostgreSQL.is_installed())"; \
	then \
		echo "SKIPPED: every test on PostgreSQL, whose server programs are not installed."; \
		test -z "$(NO_SKIPS)"; \
	else \
		(set -x; TEST_DATABASE=$$database $(BIN)/pytest --numprocesses $(WORKERS) \
			--maxprocesses 8 --dist worksteal $(1) $(ARGS)) $(if $(ARGS),|| test $$? = 5); \
	fi || exit 1; \
done
endef

.PHONY: demo serve test test-all soak bench lint docs

demo: $(VENV)/.example
	$(BIN)/python manage.py demo

serve: $(VENV)/.example
	$(BIN)/python manage.py serve $(if $(PORT),--port $(PORT))

test: $(VENV)/.dev
	$(call each_database,-m "not slow")

test-all: $(VENV)/.dev
	$(call each_database)

# ARGS="--timers 20000 --bulk 1000000 --sagas 10000 --faults 1000" is a long one.
soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak $(ARGS)

bench: $(VENV)/.bench build/absurd
	$(BIN)/python -m benchmarks $(ARGS)

# Only its SQL is read. The package itself needs Python 3.12 and Django 6, so it is kept apart.
build/absurd: | $(VENV)/.bench
	$(BIN)/python -m pip install --quiet --no-deps --ignore-requires-python --target $@ django-absurd

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	DATABASE_URL=sqlite://:memory: $(BIN)/python manage.py makemigrations --check --dry-run

# Every warning is an error, such as a link to a heading that is gone.
docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env docs docs/_build

$(BIN)/python:
	$(if $(UV),$(UV) venv --quiet --seed --python $(PYTHON),$(PYTHON) -m venv) $(VENV)

# One stamp file per extra. PINS narrows versions: PINS="'django==5.2.*'".
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(if $(UV),$(UV) pip install --python $(BIN)/python,$(BIN)/python -m pip install) \
		--quiet --editable ".[$*]" $(PINS)
	touch $@
