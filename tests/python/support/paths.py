"""Places in the checkout."""

from pathlib import Path

ROOT = Path(__file__).parents[3]
FIXTURES = ROOT / "tests/fixtures"
