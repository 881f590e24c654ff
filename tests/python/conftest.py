import os
import zlib
from pathlib import Path

import keyreduce
import pytest
import torch

pytest.register_assert_rewrite("support")


def pytest_addoption(parser):
    parser.addoption(
        "--emulated",
        action="store_true",
        help="test the library that sends CPU tensors down the CUDA route",
    )


def pytest_configure(config):
    for marker in (
        "host_errors: expects an exception for bad index contents, where a GPU asserts instead",
        "large: uses more than about 50,000 elements, or concerns CPU threads or instruction sets",
        "gpu: needs a real GPU; set by itself on every test that uses one",
        "no_kernels: adds nothing when it runs again on emulated kernels",
    ):
        config.addinivalue_line("markers", marker)
    if config.getoption("emulated") != (keyreduce.build_info().cuda_architectures == ["emulated"]):
        raise pytest.UsageError("--emulated goes with the emulated library: make test-emulated")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else []
        if "gpu" in item.fixturenames or "cuda" in [p for p in parameters if isinstance(p, str)]:
            item.add_marker("gpu")
    if config.getoption("emulated"):
        unfit = {"host_errors", "large", "gpu", "no_kernels"}
        kept = {item: unfit.isdisjoint(m.name for m in item.iter_markers()) for item in items}
        config.hook.pytest_deselected(items=[item for item in items if not kept[item]])
        items[:] = [item for item in items if kept[item]]
        for item in items:
            if not _is_in_emulated_sample(item):
                item.add_marker("slow")


def _is_in_emulated_sample(item):
    """Choose the tests of the CUDA route itself, and a fixed tenth of the others."""
    is_about_cuda = item.path.parent.name == "cuda" or "cuda_route" in item.fixturenames
    return is_about_cuda or zlib.crc32(item.nodeid.encode()) % 10 == 0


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
    if not keyreduce.build_info().cuda_architectures:
        pytest.skip("keyreduce was built without CUDA")
    return torch.device("cuda", torch.cuda.current_device())


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else torch.device("cpu")


@pytest.fixture(params=["emulated", "cuda"])
def cuda_route(request):
    """A device whose tensors reach the CUDA kernels."""
    if request.param == "cuda":
        return request.getfixturevalue("gpu")
    if not request.config.getoption("emulated"):
        pytest.skip("needs the emulated library, which `make test` runs separately")
    return torch.device("cpu")


@pytest.fixture
def unoptimised_scripts():
    """TorchScript would take longer to optimise e3nn's modules than a test takes to run them."""
    with torch.jit.optimized_execution(False):
        yield


@pytest.fixture(autouse=True)
def _seed():
    """Gives each test the same random inputs, whichever tests ran before it."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _restore_threads():
    """Lets a test change the number of threads without changing it for the next one."""
    threads = torch.get_num_threads()
    yield
    if torch.get_num_threads() != threads:
        torch.set_num_threads(threads)
