# Builds the wheels and the source distribution, and for a tag publishes them on PyPI.
# This workflow has never run. CONTRIBUTING.md says what it needs.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  TORCHES: "2.10 2.11 2.12 2.13 2.14 2.15 2.16"

jobs:
  wheel:
    strategy:
      matrix:
        include:
          - { machine: x86_64, runner: ubuntu-24.04 }
          - { machine: aarch64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    # torch's own wheels have this manylinux tag.
    container: quay.io/pypa/manylinux_2_28_${{ matrix.machine }}
    steps:
      - uses: actions/checkout@v4
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
      - run: make wheel PYTHON=/opt/python/cp312-cp312/bin/python
        env:
          PIP_NO_CACHE_DIR: "1"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.machine }}
          path: dist/*.whl

  try-wheel:
    needs: wheel
    strategy:
      matrix:
        machine: [x86_64, aarch64]
        torch: ["2.10", "2.11", "2.12", "2.13", "2.14", "2.15", "2.16"]
    runs-on: ${{ matrix.machine == 'aarch64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v4
        with:
          name: wheel-${{ matrix.machine }}
          path: dist
      - run: pip install dist/*.whl 'torch==${{ matrix.torch }}.*' numpy pytest
      - run: pytest -m 'not slow' tests/python/keyed tests/python/graph

  sdist:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: pipx run build --sdist
      - uses: actions/upload-artifact@v4
        with:
          name: sdist
          path: dist/*.tar.gz

  publish:
    if: github.ref_type == 'tag'
    needs: [try-wheel, sdist]
    runs-on: ubuntu-24.04
    environment: pypi
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - uses: pypa/gh-action-pypi-publish@release/v1
