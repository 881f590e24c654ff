"""The pytest plugin of scripts/gpu. It selects the GPU cases, and keeps failures apart."""

import os
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

import pytest


class _Module(pytest.Module):
    """A test file that is skipped if it imports a package that this machine lacks, such as ase."""

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        try:
            return super().collect()
        except self.CollectError as error:
            cause = error.__cause__
            if isinstance(cause, ModuleNotFoundError) and cause.name:
                package = cause.name.partition(".")[0]
                if package not in ("keyreduce", "torch"):
                    pytest.skip(f"{self.path.name} needs {package}")
            raise


class _Reporter:
    """Prints each failure at once, and fails a run in which every test was skipped."""

    def __init__(self, config: pytest.Config) -> None:
        self._terminal = config.pluginmanager.get_plugin("terminalreporter")

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # A run that hangs in a kernel is killed before pytest can print its own summary.
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            reason = str(crash.message if crash else report.longrepr).partition("\n")[0]
            self._terminal.write(f"\nFAILED {report.nodeid}: {reason}\n", flush=True)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        ran = session.exitstatus == pytest.ExitCode.OK and not session.config.option.collectonly
        if ran and not self._terminal.stats.get("passed"):
            self._terminal.write("\nNo test passed, so this stage has shown nothing.\n")
            session.exitstatus = pytest.ExitCode.TESTS_FAILED


def _is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def _interrupt_once(*_: object) -> None:
    # `timeout` signals both its child and its process group. The second signal would otherwise
    # interrupt the report that the first one started.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    raise KeyboardInterrupt


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--rehearse",
        action="store_true",
        help="run one CPU case of each test that has GPU cases, in place of those",
    )


def pytest_sessionstart(session: pytest.Session) -> None:
    if not _is_worker(session.config):
        session.config.pluginmanager.register(_Reporter(session.config))
        signal.signal(signal.SIGINT, _interrupt_once)


def pytest_pycollect_makemodule(module_path: Path, parent: pytest.Collector) -> pytest.Module:
    return _Module.from_parent(parent, path=module_path)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keep the GPU cases, or in a rehearsal the first CPU case of each test that has some."""
    gpu_cases, cpu_cases = defaultdict(list), defaultdict(list)
    for item in items:
        cases = gpu_cases if item.get_closest_marker("gpu") else cpu_cases
        cases[item.nodeid.partition("[")[0]].append(item)
    if config.getoption("rehearse"):
        kept = {item for test in gpu_cases for item in cpu_cases[test][:1]}
    else:
        kept = {item for cases in gpu_cases.values() for item in cases}
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_teardown(item: pytest.Item) -> None:
    """End a process whose CUDA context is broken, since every later test in it would fail too."""
    torch = sys.modules.get("torch")
    if torch is None or not torch.cuda.is_initialized():
        return
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        if _is_worker(item.config):
            # pytest-xdist reports this test as failed, and gives the rest to a new worker.
            os._exit(1)
        item.session.shouldfail = "a device fault broke the CUDA context"
        raise
