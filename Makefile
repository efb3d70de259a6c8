# Each target does its own set-up, in .venv.

PYTHON ?= python3
BIN := .venv/bin
UV := $(BIN)/uv
# Many images set it, and each process that a test starts would compile every library anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test check languages lowest bench simulate chaos local-model reference docs screenshots validate install lock

demo: install
	$(BIN)/toolrail demo

# Much of the time is waiting, so three processes fill two cores. Each starts its own servers.
test: install
	$(BIN)/pytest -n 3 --dist loadfile

check: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -m "not stack"

languages: install
	cd examples/java && mvn --batch-mode --quiet compile
	cd examples/node && npm install --silent --ignore-scripts --no-audit --no-fund
	$(BIN)/pytest tests/languages/check_examples.py

# The lowest version that pyproject.toml allows of each dependency, and the tests with no server.
# Two are left out: they compare with files that were written under the locked typer and pytest.
lowest: $(UV)
	$(UV) venv --quiet --clear --python $(PYTHON) build/lowest
	$(UV) pip compile --quiet --python build/lowest --no-header --no-annotate --all-extras \
		--resolution lowest-direct pyproject.toml -o build/lowest/floors.txt
	$(UV) pip install --quiet --python build/lowest -r build/lowest/floors.txt --group dev .
	build/lowest/bin/pytest -m "not stack" $(ARGS) \
		--ignore tests/docs/test_reference.py --ignore tests/docs/test_surface.py

bench: install
	$(BIN)/python -m benchmarks $(ARGS)

# What the code says of itself: the messages' schemas, and three pages of docs/reference/.
reference: install
	$(BIN)/python docs/schemas/generate.py
	$(BIN)/python docs/site/reference.py

docs: install
	$(BIN)/mkdocs build --strict

validate: install
	$(BIN)/python -m tests.deploy.validate

screenshots: install
	$(BIN)/python -m tests.gateway.screenshots build/screenshots 295

simulate: install
	$(BIN)/python -m tests.core $(or $(ARGS),--seeds 1000)

chaos: install
	$(BIN)/python -m tests.chaos $(ARGS)

local-model: install
	$(BIN)/python -m tests.local_model $(ARGS)

install: $(UV)
	@$(UV) pip install --quiet --python $(BIN)/python -r requirements.txt -e .

lock: $(UV)
	$(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.txt $(ARGS)

$(UV):
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "toolrail needs Python 3.11 or later")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
