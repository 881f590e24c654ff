import os
from pathlib import Path

import pytest
import torch

pytest.register_assert_rewrite("reference", "support")


def pytest_configure(config):
    for marker in (
        "host_errors: expects an exception for bad index contents, where a GPU asserts instead",
        "large: uses more than about 50,000 elements, or concerns CPU threads or instruction sets",
    ):
        config.addinivalue_line("markers", marker)


@pytest.fixture(scope="session")
def data_dir():
    folder = os.environ.get("KEYREDUCE_DATA")
    if not folder:
        pytest.skip("KEYREDUCE_DATA does not name the folder of real data")
    return Path(folder)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a CUDA GPU")
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(autouse=True)
def _seed():
    """Gives each test the same random inputs, whichever tests ran before it."""
    torch.manual_seed(0)
