PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test gpu-report builtin

demo: .venv/.demo
	$(BIN)/demfi demo

test: .venv/.dev
	@command -v ffprobe >/dev/null || { echo "The tests check outputs with ffprobe: install ffmpeg."; exit 1; }
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy demfi
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive $(BIN)/pytest -q -n 3 --dist loadfile --no-loadscope-reorder

gpu-report: .venv/.dev
	$(BIN)/demfi bench --report gpu-report.md --overwrite

# After demfi/builtin/lite.safetensors or the lite network changes.
builtin: .venv/.dev
	$(BIN)/python -m demfi.export.builtin

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.demo: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[cpu]"
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
