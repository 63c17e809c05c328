PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed
# Many tests start the program afresh, which without bytecode takes twice as long.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist worksteal
BUNDLE := dist/gpu-bundle
DEMO := results/run-4.35.1-4.36.0

.PHONY: demo test test-slow test-quick lint gpu-check gpu-bundle example guides clean

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --editable '.[dev]'
	touch $@

demo: $(READY)
	$(BIN)/python -m bisect run --good 4.35.1 --bad 4.36.0

test: $(READY)
	$(PYTEST) -m 'not slow'

test-slow: $(READY)
	$(PYTEST) -m slow

test-quick: $(READY)
	$(PYTEST) -m 'not real and not gpu and not slow'

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

gpu-check: $(READY)
	$(BIN)/lossbisect doctor
	$(BIN)/pytest -m gpu

dist/packages.tar.xz: benchmarks/gpu_bundle/pack.py pyproject.toml | $(READY)
	mkdir -p dist
	$(BIN)/python $< $@

gpu-bundle: dist/packages.tar.xz
	rm -rf $(BUNDLE)
	cp -R benchmarks/gpu_bundle $(BUNDLE)
	cp $< $(BUNDLE)
	cp benchmarks/lockstep.py $(BUNDLE)/project
	$(BIN)/uv --quiet build --wheel --no-create-gitignore --out-dir $(BUNDLE)
	du -sk $(BUNDLE) | awk '{ mb = $$1 * 1024 / 1e6; printf "%.1f MB, of at most 60\n", mb; exit mb > 60 }'

# From the private zip, which has the whole folder without this machine's user and home.
example: $(READY)
	$(BIN)/lossbisect run --good 4.35.1 --bad 4.36.0
	$(BIN)/lossbisect report $(DEMO) --zip --private
	rm -rf results/example
	$(BIN)/python -m zipfile --extract $(DEMO)/lossbisect-report.zip results
	mv results/lossbisect-report results/example

guides: $(READY)
	$(BIN)/python benchmarks/guides.py

clean:
	rm -rf .venv .mypy_cache .pytest_cache .ruff_cache .hypothesis dist
