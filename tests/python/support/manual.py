"""Finds the pages of the manual, and the Python in them."""

import re

from support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")])


def name_of(page):
    return str(page.relative_to(ROOT))


def script_of(page):
    """Give the page's Python blocks as one script."""
    return "\n".join(re.findall(r"(?ms)^```python\n(.*?)^```", page.read_text()))


def model_packages_of(page):
    """Give the packages of potentials that the page imports."""
    return set(re.findall(r"(?m)^(?:from|import) (sevenn|nequip|mace)\b", script_of(page)))
