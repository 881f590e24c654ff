import pytest
import torch


@pytest.fixture(autouse=True)
def _without_the_optimiser_of_torchscript():
    """It would take longer to optimise each copy of a model than the test takes to run it."""
    with torch.jit.optimized_execution(False):
        yield
