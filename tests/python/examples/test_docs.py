"""The Python blocks of the manual run, each page from top to bottom, and its links lead somewhere.

The pages that import a potential's package run in tests/python/potentials/test_manual.py.
"""

import re
import runpy

import pytest
import torch
from support.manual import PAGES, model_packages_of, name_of, script_of

pytestmark = pytest.mark.no_kernels


def prose_of(page):
    return re.sub(r"(?ms)^ *```.*?^ *```", "", page.read_text())


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(page))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links(page):
    broken = []
    for path, anchor in re.findall(r"\]\((?!http)([^#)\s]*)#?([^)\s]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append(f"{path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize(
    "page", [page for page in PAGES if script_of(page) and not model_packages_of(page)], ids=name_of
)
def test_python_blocks_run(page, tmp_path):
    code = script_of(page)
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
