# Each target sets up what it needs in a virtual environment of its own.
PYTHON ?= python3
VENV := .venv

.PHONY: demo test test-all test-torch test-lowest fuzz lint stubs bench check-models check-platforms
.PHONY: docs pictures test-browser gpu-check .gpu-site gpu-wheels clean

demo: $(VENV)/.examples
	$(VENV)/bin/python examples/digits.py

test: $(VENV)/.test
	$(VENV)/bin/python -m pytest -q -n 2 -m "not exhaustive"

test-all: $(VENV)/.test
	$(VENV)/bin/python -m pytest -q -n auto

# A sample of the tests of symgrad.torch. With ARGS= it runs them all.
test-torch: ARGS ?= -m "not exhaustive"
test-torch: .venv-torch/.installed
	.venv-torch/bin/python -m pytest -q -n 2 tests/torch $(ARGS)

.venv-torch/.installed: setup.cfg pyproject.toml | .venv-torch/bin/python
	.venv-torch/bin/pip install -q -e ".[test-torch]"
	touch $@

# With the lowest version of each dependency that setup.cfg allows, which pip cannot choose.
test-lowest: ARGS ?= -n 2
test-lowest: .venv-lowest/.installed
	.venv-lowest/bin/python -m pytest -q -m "not exhaustive" $(ARGS)

.venv-lowest/.installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv --clear .venv-lowest
	.venv-lowest/bin/pip install -q uv
	.venv-lowest/bin/uv pip install -q --python .venv-lowest --compile-bytecode \
		--resolution lowest-direct -e ".[test]"
	touch $@

# These two need Chromium, on the PATH or named by CHROMIUM.
test-browser: $(VENV)/.browser docs
	$(VENV)/bin/python -m pytest -q tests/browser

pictures: $(VENV)/.browser
	$(VENV)/bin/python -m docs.images.chart
	$(VENV)/bin/python -m docs.images.screenshot

docs: .venv-docs/.installed
	rm -rf site
	.venv-docs/bin/python docs/site/gather.py site/sources
	.venv-docs/bin/sphinx-build -q --fail-on-warning -c docs/site -d site/doctrees site/sources site/html
	@echo "open site/html/index.html"

.venv-docs/.installed: setup.cfg pyproject.toml | .venv-docs/bin/python
	.venv-docs/bin/pip install -q -e ".[docs]"
	touch $@

# For example: make fuzz ARGS="--first 20000 --count 500"
SYMGRAD_FUZZ_EXAMPLES ?= 5000
fuzz: $(VENV)/.test
	$(VENV)/bin/python -m tests.fuzz.campaign $(ARGS)
	SYMGRAD_FUZZ_EXAMPLES=$(SYMGRAD_FUZZ_EXAMPLES) $(VENV)/bin/python -m pytest -q tests/fuzz/test_saved_files.py

# mypy and import-linter cannot see through an editable install of this layout, so they check a
# normal one. That also proves that setup.cfg lists every package.
lint: BEHIND_STUBS := $(addprefix frontend/,sym.py special.py numpy/linalg.py numpy/fft.py)
lint: .venv-lint/bin/python
	rm -rf build
	.venv-lint/bin/pip install -q ".[lint]"
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy --strict -p symgrad
	.venv-lint/bin/mypy --strict $(BEHIND_STUBS) examples tests/typed_programs.py
	.venv-lint/bin/lint-imports --no-cache

# After a change to a public function's signature, or to an operator's docstring.
stubs: $(VENV)/.test
	$(VENV)/bin/python scripts/generate_stubs.py

# For example: make bench ARGS="mlp --only symgrad,jax"
bench: .venv-peers/.installed .venv-pytensor/.installed .venv-llama
	@.venv-peers/bin/python -m benchmarks $(ARGS)

# Downloads pretrained models. For example: make check-models ARGS=minilm
check-models: .venv-peers/.installed
	@.venv-peers/bin/python -m benchmarks.models $(ARGS)
	@$(if $(ARGS),,.venv-peers/bin/python -m benchmarks.models.speech)

# Emulates AArch64 Linux and Windows, on x86-64 Debian with micromamba. ARGS go to pytest.
check-platforms:
	PYTHON=$(PYTHON) tests/platforms/aarch64.sh .platforms/aarch64 $(ARGS)
	PYTHON=$(PYTHON) tests/platforms/windows.sh .platforms/windows $(ARGS)

.venv-peers/.installed: setup.cfg pyproject.toml | .venv-peers/bin/python
	.venv-peers/bin/pip install -q -e ".[bench]"
	touch $@

# PyTensor lives apart, because Numba needs an older llvmlite than symgrad does.
.venv-pytensor/.installed: | .venv-pytensor/bin/python
	.venv-pytensor/bin/pip install -q "pytensor>=3,<4" numba
	touch $@

# llama.cpp comes from conda-forge, unless one is on the PATH. Without either it is left out.
.venv-llama:
	-@command -v llama-bench >/dev/null || ! command -v micromamba >/dev/null || \
		micromamba create -y -q -p $(CURDIR)/$@ -c conda-forge 'llama.cpp=*=cpu*' >&2

# For a machine with an NVIDIA GPU. It installs into .venv-gpu only if PYTHON lacks something.
gpu-check: .gpu-site
	@if PYTHONPATH=$(CURDIR)/.gpu-site $(PYTHON) -m benchmarks.gpu_check.needs $(ARGS); \
	then PYTHONPATH=$(CURDIR)/.gpu-site $(PYTHON) -m benchmarks.gpu_check $(ARGS); \
	else $(MAKE) .venv-gpu/.installed && .venv-gpu/bin/python -m benchmarks.gpu_check $(ARGS); fi

# symgrad and any gathered wheels, laid out without pip, so that PYTHON is left as it is.
.gpu-site:
	@rm -rf $@ && mkdir $@ && cp -R frontend $@/symgrad && cp -R compiler ir passes runtime tools $@/symgrad
	@for wheel in $(wildcard .gpu-wheels/*.whl); do $(PYTHON) -m zipfile -e $$wheel $@; done

# For a machine with a network and no GPU. PYTHON is of the version that the GPU's machine has.
CUDA_HOME ?= /usr/local/cuda
gpu-wheels:
	rm -rf .gpu-wheels
	$(PYTHON) -m benchmarks.gpu_check.wheels $(CUDA_HOME) .gpu-wheels

# The checks are worth running even if the peers cannot be installed.
.venv-gpu/.installed: setup.cfg pyproject.toml | .venv-gpu/bin/python
	.venv-gpu/bin/pip install -q -e ".[test,cuda]"
	-.venv-gpu/bin/pip install -q -e ".[bench]" "jax[cuda13]"
	touch $@

clean:
	rm -rf .venv .venv-* .platforms .gpu-site .gpu-wheels build dist site *.egg-info

$(VENV)/bin/python $(patsubst %,.venv-%/bin/python,lint docs torch peers pytensor gpu):
	$(PYTHON) -m venv $(@:/bin/python=)

# pip leaves an editable install uncompiled, and tests start hundreds of Pythons.
$(VENV)/.%: setup.cfg pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/pip install -q -e ".[$*]"
	$(VENV)/bin/python -m compileall -q -j 0 compiler frontend ir passes runtime tools benchmarks
	touch $@
