"""Python's cache of views agrees with C++, and an eager call skips the dispatcher."""

import keyreduce
import pytest
import torch
from keyreduce._graph import for_dots, partitioned, towards
from support import graphs
from support.assertions import raises
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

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
    assert ready & ~for_dots() == towards(axis) | towards("e") | partitioned(towards(axis))
    assert bool(ready & for_dots()) == (axis == "v")


@pytest.mark.parametrize("form", graphs.FORMATS)
@pytest.mark.parametrize("count", [0, 3, 29, 30, 31])
@pytest.mark.parametrize("tile", [None, 8])
def test_a_dot_needs_no_view_for_fewer_edges_than_destinations(tile, count, form):
    edges = graphs.random_edges(7, 30, count).listed_as(form)
    graph = edges.graph(form).with_schedule(tile)
    inputs = [edges.features(axis, 2, 20) for axis in "uv"]
    with torch.no_grad():
        keyreduce.gsddmm(graph, "dot", *inputs)
    by_destination = graph.tensors()[ORDER["v"]].dim() != 3
    assert by_destination == (count >= 30 or tile is not None or form == "csc")
    assert graph._present & for_dots()
    graphs.assert_close_with_gradients(
        keyreduce.gsddmm(graph, "dot", *inputs), graphs.gsddmm(edges, "dot", *inputs), inputs
    )
    # The gradient of a weight is a dot too, and under max it has a mask.
    inputs = [inputs[0], edges.features("e")]
    for op in ("sum", "max"):
        arguments = "mul", op, *inputs
        graphs.assert_close_with_gradients(
            keyreduce.gspmm(graph, *arguments), graphs.gspmm(edges, *arguments), inputs
        )


def test_types_and_edges_have_no_partitioned_view():
    assert partitioned(towards("t") | towards("e")) == 0


def test_an_eager_call_with_gradients_does_not_dispatch_the_edge_product():
    graph, x = unsorted_graph(), torch.randn(4, 3, requires_grad=True)
    with torch.autograd.profiler.profile() as profile:
        keyreduce.gspmm(graph, "copy_lhs", "max", x).sum().backward()
    names = {event.name for event in profile.function_events}
    assert {"reduce::gspmm", "EdgeProductBackward"} <= names
    assert "reduce::_edge_product" not in names


def sums(graph, x):
    return keyreduce.gspmm(graph, "copy_lhs", "sum", x)


def used_twice():
    """Give a graph that has cached its views by now, and features for it."""
    graph, x = unsorted_graph(), torch.tensor([1.0, 2, 4, 8])
    assert [sums(graph, x).tolist() for _ in range(2)] == [[8, 5, 2, 1]] * 2
    return graph, x


def test_a_tensor_that_is_resized_after_a_call_is_refused():
    graph, x = used_twice()
    graph.tensors()[ORDER["v"]].resize_(2)
    with raises(ValueError, "do not fit together"):
        sums(graph, x)


def test_modes_and_subclasses_see_the_operators_with_all_their_tensors():
    graph, x = used_twice()
    index, seen = torch.tensor([0, 1, 1, 0]), []

    def note(function, arguments):
        if "reduce" in str(function):
            seen.append((str(function).split(".")[1], len(arguments[0])))

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            note(function, args)
            return function(*args, **kwargs or {})

    class Dispatches(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            note(function, args)
            return function(*args, **kwargs or {})

    class Marked(torch.Tensor):
        pass

    # Only in inference mode does a dispatch mode see the composite operators themselves.
    for mode in (Functions, Dispatches):
        with torch.inference_mode(), mode():
            sums(graph, x)
            keyreduce.by_index(x, index, 2)
        assert seen == [("gspmm", 29), ("by_index", 4)]
        seen.clear()
    marked = x.as_subclass(Marked)
    assert type(sums(graph, marked)) is type(keyreduce.by_index(marked, index, 2)) is Marked


def test_the_profiler_sees_the_usual_calls():
    graph, x = used_twice()
    with torch.autograd.profiler.profile() as profile:
        keyreduce.by_index(sums(graph, x), torch.tensor([0, 1, 1, 0]), 2)
    assert {"reduce::gspmm", "reduce::by_index"} <= {one.name for one in profile.function_events}


def test_an_edit_of_a_constant_operand_is_noticed_by_the_backward_pass():
    graph, x = used_twice()
    out = keyreduce.gspmm(graph, "mul", "sum", x, torch.ones(5, requires_grad=True))
    x.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
