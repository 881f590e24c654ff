"""Limits on memory, and Ctrl-C. Limits and signals are set in processes of their own."""

import json
import sys

import keyreduce
import pytest
import torch
from support.allocations import largest_allocation
from support.assertions import raises
from support.processes import run_python

pytestmark = pytest.mark.large
UNDER_A_CAP = """
import json, resource, keyreduce, torch
torch.set_num_threads(1)
index = torch.tensor([5, 0, 5])
huge = keyreduce.SparseGraph.from_tensors([
    tensor.new_empty(2**30 + 9, 0) if position in (1, 2) else tensor
    for position, tensor in enumerate(keyreduce.SparseGraph((6, 6), index, index).tensors())
]) if {huge} else None
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 300_000_000, resource.RLIM_INFINITY))
def outcome(call):
    try:
        return call()
    except Exception as error:
        return f"{{type(error).__name__}}: {{error}}"
halves = torch.ones(3, 200, dtype=torch.float16)
offsets = torch.arange(10**6 + 1).clamp_max(3)
print(json.dumps({{
    "sum": outcome(lambda: keyreduce.by_index(torch.ones(3), index, 4 * 10**7)[:6].tolist()),
    "too_many": outcome(lambda: keyreduce.by_index(torch.ones(3), index, 3 * 10**8)),
    "var": outcome(lambda: keyreduce.by_index(halves, index, 10**6, "var")),
    "var_by_offsets": outcome(lambda: keyreduce.by_offsets(halves, offsets, "var")),
    "graph": outcome(lambda: keyreduce.SparseGraph((10**8, 6), index, index).prepare()),
    "hag": outcome(lambda: keyreduce.hag.build(huge)),
}}))
"""


def has_memory_for_a_huge_graph():
    ids = torch.tensor([0])
    try:
        keyreduce.SparseGraph((2**30 + 9, 1), ids, ids)
    except ValueError:
        return False
    return True


@pytest.fixture(scope="module")
def capped():
    """The outcome of each call in a process that may map only 300 MB more."""
    if sys.platform != "linux":
        pytest.skip("the limits on memory are read on Linux only")
    return json.loads(run_python(UNDER_A_CAP.format(huge=has_memory_for_a_huge_graph())))


def test_a_result_that_fits_is_given_although_its_offsets_would_not_fit(capped):
    assert capped["sum"] == [1, 0, 0, 0, 0, 2]


@pytest.mark.parametrize("call", ["too_many", "var", "var_by_offsets", "graph"])
def test_what_exceeds_the_cap_is_refused(capped, call):
    assert capped[call].startswith("ValueError: keyreduce.")
    assert "GB of memory" in capped[call]


def test_too_many_nodes_for_a_hag_are_refused_before_any_sort(capped):
    if not has_memory_for_a_huge_graph():
        pytest.skip("a graph of 2**30 nodes needs 17 GB of memory to be accepted")
    assert capped["hag"].startswith("ValueError: keyreduce.hag.build: graph must have fewer than")


@pytest.mark.parametrize("op", ["sum", "var", "max"])
def test_mostly_empty_groups_give_what_few_groups_give(op):
    x, index = torch.randn(9, requires_grad=True), torch.arange(9, dtype=torch.int32) * 2 % 8
    many, few = (keyreduce.by_index(x, index, groups, op, -1) for groups in (2**24, 8))
    assert many[:8].equal(few)
    assert many[8:].eq(-1).all()
    assert torch.autograd.grad(many[:8].sum(), x)[0].equal(torch.autograd.grad(few.sum(), x)[0])
    with raises(IndexError, "by_index", "index", 2**24, "position 1"):
        keyreduce.by_index(x[:2], torch.tensor([0, 2**24]), 2**24, op)


def test_a_copy_within_an_operator_is_seen():
    """Rows that are not dense are copied, which is what the tests on temporaries must notice."""
    index = torch.zeros(1000, dtype=torch.int64)
    graph = keyreduce.SparseGraph((1, 1), index, index)
    transposed, expanded = torch.ones(64, 1000).T, torch.ones(1000, 1).expand(-1, 64)
    assert largest_allocation(lambda: keyreduce.by_index(transposed, index, 1)) == 256_000
    assert (
        largest_allocation(lambda: keyreduce.gspmm(graph, "copy_rhs", "sum", None, expanded))
        == 256_000
    )


def test_ctrl_c_stops_the_search_for_a_hag():
    source = """
    import keyreduce, torch
    from support.interrupts import is_stopped_by_ctrl_c
    torch.set_num_threads(1)
    graph = keyreduce.SparseGraph.from_edge_index((torch.rand(1000, 1000) < 0.18).nonzero().T, 1000)
    graph.prepare()
    print(is_stopped_by_ctrl_c(lambda: keyreduce.hag.build(graph)))
    """
    assert run_python(source).strip() == "True"
