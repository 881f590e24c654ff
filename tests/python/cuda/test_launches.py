"""What a call enqueues on the CUDA route: kernels, passes of a sort, and torch's own operators.

The emulator counts the launches and the barriers of the grid. Each pass of a sort has two barriers.
"""

import ctypes
from collections import Counter
from typing import NamedTuple

import keyreduce
import pytest
import torch
from keyreduce._library import LIBRARY_PATH
from support.equivariant import Contraction, Convolution, small_table, wavy
from support.waits import waits_of

# These only allocate, or make a view.
FREE = {
    "empty",
    "new_empty",
    "empty_strided",
    "view",
    "reshape",
    "as_strided",
    "unsqueeze",
    "alias",
}
# These are recorded beside the operator that does their work, or they do nothing.
WRAPPERS = {"to", "contiguous", "copy_"}


class Counts(ctypes.Structure):
    _fields_ = [("launches", ctypes.c_int64), ("barriers", ctypes.c_int64)]


class Work(NamedTuple):
    launches: int
    barriers: int
    # Copies to the host, each of which waits for the device.
    waits: int = 0


@pytest.fixture
def work_of(request):
    if not request.config.getoption("emulated"):
        pytest.skip("needs the emulated library, which `make test` runs separately")
    counts = ctypes.CDLL(LIBRARY_PATH).keyreduce_emulated_counts
    counts.restype = Counts

    def measure(call):
        before = counts()
        with torch.autograd.profiler.profile() as profile:
            call()
        after = counts()
        names = (event.name for event in profile.function_events)
        used = Counter(name.removeprefix("aten::") for name in names if name.startswith("aten::"))
        assert set(used) - FREE - WRAPPERS <= {"_to_copy"}
        assert used["copy_"] == used["_to_copy"]
        launches, barriers = after.launches - before.launches, after.barriers - before.barriers
        return Work(launches, barriers, used["_to_copy"])

    return measure


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(("groups", "passes"), [(100, 1), (1000, 2)])
def test_by_index_sorts_only_an_unsorted_index_and_never_waits(groups, passes, dtype, work_of):
    values, index = torch.ones(60, 4), torch.linspace(0, groups - 1, 60).to(dtype)
    reversed_index = index.flip(0)
    # One kernel groups, two check the mapping, and one reduces.
    assert work_of(lambda: keyreduce.by_index(values, index, groups)) == Work(4, 2)
    unsorted = work_of(lambda: keyreduce.by_index(values, reversed_index, groups))
    assert unsorted == Work(4, 2 + 2 * passes)


def test_by_key_sorts_each_table_once_at_most_and_waits_once(work_of):
    atoms = torch.arange(12)
    keys = torch.stack([atoms // 4, atoms % 4], 1)
    centres, neighbours = atoms.repeat_interleave(4), torch.arange(48) % 4
    tables = [torch.stack([centres, centres // 4, neighbours], 1), atoms[:, None]]
    values, gradients = torch.ones(12, 4), [torch.ones(48, 3, 4), torch.ones(12, 3, 3, 4)]
    work = work_of(lambda: keyreduce.by_key(values, keys, 0, "sum", gradients, tables))
    # Each table takes two kernels and three barriers. Only the table of three columns is unsorted,
    # and its 6 bits take one pass. Each sum takes a kernel, and a check of its offsets. The two
    # mappings that are not compact also need a check of their order.
    assert work == Work(launches=3 * 2 + 3 * 2 + 2, barriers=3 * 3 + 2, waits=1)


@pytest.mark.parametrize(("groups", "launches"), [(3, 2), (50, 3)])
def test_a_broadcast_over_many_groups_first_describes_its_rows(groups, launches, work_of):
    plan = keyreduce.Plan.from_offsets(torch.arange(groups + 1) * 2, groups * 2)
    reduced = torch.ones(groups, 4)
    assert work_of(lambda: plan.broadcast(reduced)) == Work(launches, 0)


def test_one_kernel_checks_a_convolution_and_one_each_order_of_its_edges(work_of):
    case = Convolution(small_table(), 50, (4, 50))
    case.graph.prepare()
    inputs, results = case.inputs(), []
    assert work_of(lambda: results.extend(case.ours(*inputs))) == Work(3, 0)
    # Behind three checks, it sums by source, finds each edge's destination, and takes the dots.
    upstream = torch.ones_like(results[0])
    assert work_of(lambda: torch.autograd.grad(results, inputs, upstream)) == Work(6, 0)


def test_a_spline_basis_takes_one_kernel(work_of):
    _, _, knots, basis, *_ = keyreduce.equivariant.RadialTable.fit(wavy(2), 0, 1, 1e-3).tensors()
    distances = torch.rand(9, dtype=torch.float64)
    assert work_of(lambda: torch.ops.reduce._spline_basis(knots, basis, distances, 0)) == Work(1, 0)


def test_a_contraction_takes_two_checks_and_one_kernel(work_of):
    case = Contraction()
    inputs = case.inputs()
    assert work_of(lambda: case.ours(*inputs)) == Work(3, 0)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: bool(x.any()),
        lambda x: x.tolist(),
        lambda x: x.unique(),
        lambda x: x[x > 0],
        lambda x: torch.equal(x, x),
        lambda x: torch.tensor([1], device=x.device),
        lambda x: keyreduce.by_key(x.float(), x[:, None], 0),
    ],
    ids=["bool", "tolist", "unique", "mask", "equal", "upload", "by_key"],
)
def test_each_kind_of_wait_is_counted(call, cuda_route):
    x = torch.arange(4, device=cuda_route)
    assert waits_of(lambda: call(x), cuda_route) == 1
