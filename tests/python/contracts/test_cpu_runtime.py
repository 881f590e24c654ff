"""Threads, memory and instruction sets, observed in fresh processes."""

import json
import sys

import pytest
from support.processes import run_python

pytestmark = pytest.mark.large

# NumPy makes the inputs, so that only keyreduce does parallel work.
OBSERVE = """
    import json, re
    from pathlib import Path
    import keyreduce, numpy as np, torch

    def peak_kib():
        return int(re.search(r"VmHWM:\\s*(\\d+)", Path("/proc/self/status").read_text())[1])

    def cpu_ticks():
        stats = {t.name: (t / "stat").read_text() for t in Path("/proc/self/task").iterdir()}
        return {t: sum(map(int, s.rpartition(")")[2].split()[11:13])) for t, s in stats.items()}

    def busy_threads(work):
        before = cpu_ticks()
        while sum(spent := [t - before.get(name, 0) for name, t in cpu_ticks().items()]) < 40:
            work()
        return sum(ticks >= 0.1 * sum(spent) for ticks in spent)

    torch.set_num_threads(1)
    report = {"forward": [], "backward": []}
    keyreduce.by_key(torch.ones(2), torch.tensor([1, 0]), 0)
    before = peak_kib()
    for keys in ([0, 2**32, -5, -(2**63), 2**63 - 1], [0, 2**31, 5, 2**30, 1]):
        keyreduce.by_key(torch.ones(5), torch.tensor(keys), 0)
    report["kib_for_large_keys"] = peak_kib() - before

    values = torch.from_numpy(np.ones((100_000, 64), np.float32)).requires_grad_()
    upstream = torch.from_numpy(np.ones((4, 64), np.float32))
    plan = keyreduce.Plan(torch.from_numpy(np.arange(100_000) % 4), 0)
    result = plan.reduce(values)[0]
    torch.autograd.grad(result, values, upstream, retain_graph=True)
    for threads in (1, 3, 2, 1):
        torch.set_num_threads(threads)
        report["forward"].append(busy_threads(lambda: plan.reduce(values)))
        report["backward"].append(
            busy_threads(lambda: torch.autograd.grad(result, values, upstream, retain_graph=True))
        )
    maps = Path("/proc/self/maps").read_text()
    report["openmp"] = sorted(set(re.findall(r"/\\S*/lib[gi]?omp\\d*[-.]\\S*", maps)))
    print(json.dumps(report))
"""


@pytest.fixture(scope="module")
def report():
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    # Passive threads use no CPU time while they wait, so time spent means work done.
    return json.loads(run_python(OBSERVE, OMP_WAIT_POLICY="passive", OPENBLAS_NUM_THREADS="1"))


@pytest.mark.parametrize("direction", ["forward", "backward"])
def test_busy_threads_follow_set_num_threads(direction, report):
    one, three, two, one_again = report[direction]
    assert (one, two, one_again) == (1, 2, 1)
    # With fewer cores than threads, the scheduler may starve one.
    assert three in (2, 3)


def test_one_openmp_runtime_is_mapped(report):
    assert len(report["openmp"]) == 1, report["openmp"]


def test_large_keys_need_little_memory(report):
    assert report["kib_for_large_keys"] < 16 * 1024


@pytest.mark.slow
def test_baseline_instruction_set_gives_right_results():
    source = """
        import torch
        from support import reference
        from support.entry_points import entry_point
        from support.inputs import random_index, random_values

        torch.manual_seed(0)
        index = random_index(300, 3)
        for op in reference.OPS:
            for dtype in reference.value_types(op):
                for width in (1, 2, 3, 7, 8, 17, 67, 1025):
                    for name in ("by_index", "by_offsets"):
                        values = random_values(300, width, dtype=dtype)
                        entry_point(name, op).check_grouped(values, index)
        print("checked")
    """
    assert run_python(source, KEYREDUCE_CPU_ISA="baseline").split() == ["checked"]


@pytest.mark.slow
def test_unknown_instruction_set_lists_the_known():
    source = """
        try:
            import keyreduce, torch
            keyreduce.by_index(torch.ones(2), torch.tensor([0, 1]), 2)
        except (ValueError, RuntimeError) as error:
            print(error)
    """
    message = run_python(source, KEYREDUCE_CPU_ISA="mmx")
    for fragment in ("KEYREDUCE_CPU_ISA", "'mmx'", "baseline"):
        assert fragment in message
