"""The Python blocks of the README and the docs run, each page from top to bottom."""

import re
import runpy

import pytest
import torch
from support.paths import ROOT

pytestmark = pytest.mark.no_kernels
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_python_blocks_run(page, tmp_path):
    code = "\n".join(BLOCK.findall(page.read_text()))
    assert "assert " in code
    (tmp_path / "page.py").write_text(code)
    names = set(vars(torch.jit))
    try:
        runpy.run_path(str(tmp_path / "page.py"))
    finally:
        # A page may enable TorchScript. The other tests must run on torch as it is.
        for name, value in list(vars(torch.jit).items()):
            if name not in names and callable(value):
                delattr(torch.jit, name)
