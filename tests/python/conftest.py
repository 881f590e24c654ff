import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("KEYREDUCE_DATA")
    if not folder:
        pytest.skip("KEYREDUCE_DATA does not name the folder of real data")
    return Path(folder)
