"""Python's cache of views agrees with C++, and an eager call skips the dispatcher."""

import keyreduce
import pytest
import torch
from keyreduce._graph import partitioned, towards

pytestmark = pytest.mark.no_kernels
keep = torch.ops.reduce._graph_keep
# The position of each view's order among a graph's tensors, from torch_ops/graph/graph.hpp.
ORDER = {"u": 7, "v": 12, "t": 17}
PARTITIONED_ORDER = {"u": 22, "v": 26}


def unsorted_graph():
    edges = torch.tensor([[2, 0, 3, 1, 0], [1, 3, 0, 2, 1]])
    return keyreduce.SparseGraph.from_edge_index(edges, 4, torch.tensor([1, 0, 1, 0, 0]))


def built(tensors, positions):
    return {axis for axis, position in positions.items() if tensors[position].dim() == 1}


@pytest.mark.parametrize("axis", "uvt")
def test_a_bit_asks_for_the_view_of_its_axis(axis):
    tensors, ready = keep(unsorted_graph().tensors(), towards(axis), 0)
    assert built(tensors, ORDER) == {axis}
    assert {other for other in "uvt" if ready & towards(other)} == {axis}


def test_the_bit_of_edges_asks_for_the_ids_that_offsets_imply():
    offsets, sources = torch.tensor([0, 2, 3]), torch.tensor([1, 0, 1])
    tensors = keyreduce.SparseGraph((2, 2), sources, cdst_ids=offsets).tensors()
    assert not keep(tensors, 0, 0)[1] & towards("e")
    assert keep(tensors, towards("e"), 0)[1] & towards("e")


@pytest.mark.parametrize("axis", "uv")
def test_a_partitioned_view_is_reported_by_its_bit(axis):
    graph = unsorted_graph().with_schedule(partitions=2)
    tensors, ready = keep(graph.tensors(), towards(axis), 256)
    assert built(tensors, PARTITIONED_ORDER) == {axis}
    assert ready == towards(axis) | towards("e") | partitioned(towards(axis))


def test_types_and_edges_have_no_partitioned_view():
    assert partitioned(towards("t") | towards("e")) == 0


def test_an_eager_call_with_gradients_does_not_dispatch_the_edge_product():
    graph, x = unsorted_graph(), torch.randn(4, 3, requires_grad=True)
    with torch.autograd.profiler.profile() as profile:
        keyreduce.gspmm(graph, "copy_lhs", "max", x).sum().backward()
    names = {event.name for event in profile.function_events}
    assert {"reduce::gspmm", "EdgeProductBackward"} <= names
    assert "reduce::_edge_product" not in names
