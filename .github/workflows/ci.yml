name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: bash .ci/run

  vllm:
    strategy:
      fail-fast: false
      matrix:
        target: [test-vllm, test-vllm-newest, bench-vllm]
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      # PyPI's torch brings gigabytes of CUDA libraries, and a runner's disk is small.
      UV_TORCH_BACKEND: cpu
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make ${{ matrix.target }}

  ray:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # Ubuntu withholds the rights in a user namespace that the test's own network needs.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make test-ray

  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
        python: ["3.11", "3.12", "3.13", "3.14", "3.14t", "3.15"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: PyO3/maturin-action@v1
        with:
          # --pgo needs 1.13 or later, which is more than pyproject.toml asks of a plain build.
          maturin-version: v1.16.0
          manylinux: 2_28
          rustup-components: llvm-tools
          args: --release --pgo --out dist --interpreter ${{ runner.os == 'Linux' && format('python{0}', matrix.python) || 'python' }}
      - name: Test the wheel
        run: |
          wheels=(dist/*.whl)
          python -m pip install "${wheels[0]}[dev]"
          python -m pytest
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}-${{ matrix.python }}
          path: dist

  sdist:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make package-check FORMS="sdist git"
      - run: .venv/bin/maturin sdist --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist
