# Every target sets up what it needs in $(VENV). Python 3.11 or later and Rust must be installed.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
VLLM_VENV ?= .venv-vllm
CLIENTS_VENV ?= .venv-clients
PEERS_VENV ?= .venv-peers
GATEWAYS_VENV ?= .venv-gateways
FUZZ := --manifest-path rust/fuzz/Cargo.toml
FUZZ_SECONDS ?= 5
FORMS ?= wheel sdist git
RUST_SOURCES := Cargo.toml Cargo.lock $(shell find rust/core rust/bindings -name '*.rs' -o -name Cargo.toml)

# Runs a command with only loopback, for other people's programs. All its processes end with it.
OFFLINE := unshare --map-root-user --net --pid --kill-child --mount-proc sh -c 'ip link set lo up && "$$@"' --

export PYO3_PYTHON := $(abspath $(BIN)/python)

.PHONY: build demo test lint format bench bench-serving chart fuzz fuzzers lint-workflow package-check
.PHONY: test-vllm test-vllm-newest bench-vllm valgrind

# Without isolation, pip builds in ./target with the same maturin each time, so cargo reuses its work.
$(VENV)/.built: pyproject.toml $(RUST_SOURCES)
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	test -x $(BIN)/maturin || $(BIN)/python -m pip install --quiet 'maturin>=1.13,<2'
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/python -m pip install --quiet --no-build-isolation --editable '.[dev]'
	touch $@

build: $(VENV)/.built

demo: build
	$(BIN)/python examples/demo.py

test: build
	cargo test --locked --quiet --package tokenwire-core
	$(BIN)/python -m pytest

RAY_VENV ?= .venv-ray
EXTENSION := python/tokenwire/_native$(shell $(PYTHON) -c "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))")

$(RAY_VENV)/.dependencies:
	test -x $(RAY_VENV)/bin/python || $(PYTHON) -m venv $(RAY_VENV)
	$(RAY_VENV)/bin/python -m pip install --quiet 'ray[serve]>=2.61' httpx numpy pytest
	touch $@

# Ray's environment imports tokenwire from this tree, and compiles it only if it is out of date.
$(EXTENSION): $(RUST_SOURCES) | $(RAY_VENV)/.dependencies
	env -u PYO3_PYTHON $(RAY_VENV)/bin/python -m pip install --quiet --editable .
	touch $@

# Ray binds every interface, so it gets only loopback.
.PHONY: test-ray
test-ray: $(RAY_VENV)/.dependencies $(EXTENSION)
	RAY_USAGE_STATS_ENABLED=0 PYTHONPATH=$(CURDIR)/python \
	$(OFFLINE) $(RAY_VENV)/bin/python -m pytest tests/serve/check_ray_serve.py

$(CLIENTS_VENV)/.dependencies:
	test -x $(CLIENTS_VENV)/bin/python || $(PYTHON) -m venv $(CLIENTS_VENV)
	$(CLIENTS_VENV)/bin/python -m pip install --quiet openai-codex-cli-bin openai-agents \
	'pydantic-ai-slim[openai,anthropic]' pytest numpy starlette uvicorn aiohttp prometheus-client
	touch $@

.PHONY: test-clients
test-clients: build $(CLIENTS_VENV)/.dependencies
	PYTHONPATH=$(CURDIR)/python $(OFFLINE) $(CLIENTS_VENV)/bin/python -m pytest tests/clients/check_clients.py $(ARGS)

lint: build
	cargo fmt --all --check
	cargo clippy --locked --quiet --workspace --all-targets -- --deny warnings
	RUSTDOCFLAGS='--deny warnings' cargo doc --locked --quiet --no-deps --document-private-items --package tokenwire-core
	cargo fmt $(FUZZ) --check
	cargo clippy $(FUZZ) --locked --quiet --all-targets -- --deny warnings
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python -m mypy.stubtest tokenwire._native

# mkdocstrings lays out long signatures with ruff, which it looks for on the PATH.
.PHONY: docs
docs: build
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/mkdocs build --strict

format: build
	cargo fmt --all
	cargo fmt $(FUZZ)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet

# transformers needs an older `tokenizers` than the other peers, so it has its own environment.
$(PEERS_VENV)/.ready:
	test -x $(PEERS_VENV)/bin/python || $(PYTHON) -m venv $(PEERS_VENV)
	$(PEERS_VENV)/bin/python -m pip install --quiet httpx msgspec pytest renderers transformers
	touch $@

bench: build $(PEERS_VENV)/.ready
	$(BIN)/python -m pytest benches --quiet $(ARGS)
	$(BIN)/python benches/real_streams.py
	$(BIN)/python benches/prompts.py
	PYTHONPATH=$(CURDIR)/python $(PEERS_VENV)/bin/python benches/prompts.py

$(GATEWAYS_VENV)/.dependencies:
	test -x $(GATEWAYS_VENV)/bin/python || $(PYTHON) -m venv $(GATEWAYS_VENV)
	$(GATEWAYS_VENV)/bin/python -m pip install --quiet nemo-switchyard 'litellm[proxy]'
	touch $@

bench-serving: build $(GATEWAYS_VENV)/.dependencies
	$(OFFLINE) $(BIN)/python benches/gateways.py --peers $(GATEWAYS_VENV)
	$(BIN)/python benches/serving.py
	$(BIN)/python benches/engine_items.py
	$(BIN)/python benches/calibration.py

$(VLLM_VENV)/.ready: tests/vllm/install
	PYTHON=$(PYTHON) tests/vllm/install $(VLLM_VENV)
	touch $@

# vLLM finds the plugin by the wheel's entry point. The wheel is unpacked apart from vLLM's
# environment, which is large enough to be worth sharing between checkouts.
target/site/.built: pyproject.toml $(RUST_SOURCES) $(shell find python -name '*.py') | $(VLLM_VENV)/.ready
	env -u PYO3_PYTHON $(VLLM_VENV)/bin/python -m pip install --quiet --no-deps --upgrade --target $(@D) .
	touch $@

test-vllm: $(VLLM_VENV)/.ready target/site/.built
	PYTHONPATH=$(CURDIR)/target/site $(VLLM_VENV)/bin/python -m pytest tests/vllm $(ARGS)

# The newest vLLM has no kernels for a CPU and no Rust frontend here, so it runs over the fake core.
test-vllm-newest: $(VLLM_VENV)/.ready target/site/.built
	tests/vllm/install-newest $(VLLM_VENV)
	PYTHONPATH=$(abspath $(VLLM_VENV))/newest:$(CURDIR)/target/site $(VLLM_VENV)/bin/python -m pytest tests/vllm \
	--ignore tests/vllm/test_real_engine.py --ignore tests/vllm/test_token_frontend.py \
	-k 'not rust_frontend' $(ARGS)

bench-vllm: $(VLLM_VENV)/.ready target/site/.built
	PYTHONPATH=$(CURDIR)/target/site $(VLLM_VENV)/bin/python benches/vllm_frontends.py $(ARGS)

chart: build
	$(BIN)/python benches/chart.py

# Python's own allocator would hide a freed object from memcheck. Python 3.11 leaves a digit of
# zero unset, which memcheck reports all over the interpreter. So unset memory is not tracked, but
# filled with a byte that the tests' comparisons would see.
valgrind: build
	PYTHONMALLOC=malloc PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 OPENBLAS_NUM_THREADS=1 \
	valgrind --error-exitcode=1 --undef-value-errors=no --malloc-fill=0xa5 \
	--suppressions=tests/robustness/valgrind.supp \
	$(BIN)/python -m pytest --quiet --assert=plain tests/robustness/test_unsafe_paths.py

fuzz:
	SEED=1 rust/fuzz/run $(FUZZ_SECONDS)

fuzzers:
	cargo build $(FUZZ) --locked --quiet

lint-workflow:
	test -x .tools/bin/actionlint || micromamba create --quiet --yes --prefix $(CURDIR)/.tools --channel conda-forge actionlint
	.tools/bin/actionlint .github/workflows/*.yml

package-check: build
	$(BIN)/python tests/project/check_package.py $(FORMS)
