"""The pages that show a real potential run as they stand, each in a new interpreter."""

import importlib.util
import sys

import pytest
from support.manual import PAGES, model_packages_of, name_of, script_of
from support.paths import ROOT
from support.processes import run

pytestmark = pytest.mark.no_kernels
WITH_MODELS = [page for page in PAGES if model_packages_of(page)]


def test_the_first_pages_show_a_potential():
    assert {ROOT / "README.md", ROOT / "docs/accelerate.md"} <= set(WITH_MODELS)


@pytest.mark.parametrize("page", WITH_MODELS, ids=name_of)
def test_python_blocks_run(page, tmp_path):
    packages, code = model_packages_of(page), script_of(page)
    assert "mace" not in packages or len(packages) == 1, "no environment has all of its packages"
    if missing := [name for name in packages if importlib.util.find_spec(name) is None]:
        pytest.skip(f"needs {missing[0]}, which `make test-potentials` installs")
    (tmp_path / "page.py").write_text(code)
    run(sys.executable, "page.py", cwd=tmp_path)
