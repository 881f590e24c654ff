"""Tiles, partitions and fused traversals change nothing but the rounding of sums."""

import keyreduce
import pytest
import torch
from keyreduce import Schedule, SparseGraph
from support import graphs
from support.assertions import assert_close, assert_same, raises
from support.graphs import assert_close_with_gradients, each_graph_op, edges_of, random_edges
from support.tracing import saved_and_loaded, script

# The CUDA route takes no schedule.
pytestmark = pytest.mark.no_kernels

SCHEDULES = [(16, 1), (None, 3), (32, 2), (5, 32), (64, 4)]
each_schedule = pytest.mark.parametrize(
    "schedule",
    [
        pytest.param(one, id=str(one), marks=[] if one == (32, 2) else pytest.mark.slow)
        for one in SCHEDULES
    ],
)
each_type = pytest.mark.parametrize(
    "dtype",
    [
        torch.float32,
        torch.bfloat16,
        torch.float64,
        pytest.param(torch.float16, marks=pytest.mark.slow),
    ],
    ids=str,
)


@each_schedule
@each_graph_op
@each_type
@pytest.mark.parametrize("kind", graphs.KINDS)
def test_rspmm(kind, dtype, op, schedule):
    edges = graphs.KINDS[kind]()
    inputs = [edges.features(*part, dtype=dtype) for part in (("type", 84), ("u", 84), "e")]
    result = keyreduce.rspmm(edges.graph().with_schedule(*schedule), *inputs, "mul", op)
    assert_close_with_gradients(result, graphs.rspmm(edges, *inputs, "mul", op), inputs)


@each_schedule
@each_graph_op
@pytest.mark.parametrize("form", graphs.FORMATS)
@pytest.mark.parametrize(
    ("message", "nodes", "per_edge"),
    [
        ("mul", (5, 16), (5, 1)),
        ("mul", (2, 70), (2, 1)),
        ("mul", (3, 40), ()),
        ("div", (70,), (70,)),
        ("sub", (7, 9), (7, 1)),
        ("mul", (1,), (40,)),
    ],
    ids=str,
)
def test_gspmm(message, nodes, per_edge, form, op, schedule):
    edges = random_edges(9, 6, 40).listed_as(form)
    inputs = [
        edges.features(*part, dtype=torch.float32) for part in (("u", *nodes), ("e", *per_edge))
    ]
    result = keyreduce.gspmm(edges.graph(form).with_schedule(*schedule), message, op, *inputs)
    assert_close_with_gradients(result, graphs.gspmm(edges, message, op, *inputs), inputs)


@each_schedule
@each_type
@pytest.mark.parametrize("form", graphs.FORMATS)
@pytest.mark.parametrize("shape", [(3,), (100,), (5, 16), (2, 70), (2500,)], ids=str)
def test_dot(shape, form, dtype, schedule):
    edges = random_edges(9, 6, 40).listed_as(form)
    inputs = [edges.features(target, *shape, dtype=dtype) for target in "uv"]
    result = keyreduce.gsddmm(edges.graph(form).with_schedule(*schedule), "dot", *inputs)
    assert_close_with_gradients(result, graphs.gsddmm(edges, "dot", *inputs), inputs)


@each_graph_op
@pytest.mark.parametrize("width", [1, 15, 16, 17, 33, 63, 64, 65, 100, 1024, 1100, 4100])
def test_a_fused_traversal_gives_the_gradients_of_separate_ones(width, op):
    edges = random_edges(5, 4, 200)
    # Small integers tie often.
    x = torch.randint(-2, 3, (5, width)).float().requires_grad_()
    weight = torch.randint(-2, 3, (200,)).float().requires_grad_()
    out = keyreduce.gspmm(edges.graph(), "mul", op, x, weight)
    upstream = torch.randint(-2, 3, out.shape).float()
    shared = torch.autograd.grad(out, [x, weight], upstream, retain_graph=True)
    for leaf, gradient in zip([x, weight], shared, strict=True):
        assert_close(gradient, torch.autograd.grad(out, leaf, upstream, retain_graph=True)[0])


@pytest.mark.parametrize("schedule", [(None, None), (16, 2)], ids=str)
def test_infinities_stay_where_they_belong(schedule):
    graph = edges_of((3, 3), [0, 2, 2], [0, 0, 1]).graph().with_schedule(*schedule)
    x = torch.tensor([[1.0], [5.0], [-torch.inf]]).repeat(1, 20).requires_grad_()
    weight = torch.ones(3, requires_grad=True)
    out = keyreduce.gspmm(graph, "mul", "max", x, weight)
    assert out[:, 7].tolist() == [1, -torch.inf, 0]
    by_x, by_weight = torch.autograd.grad(out, [x, weight], torch.ones_like(out))
    assert by_x[:, 19].tolist() == [1, 0, 1]
    assert by_weight.tolist() == [20, 0, -torch.inf]


def test_a_nan_in_one_partition_wins():
    graph = edges_of((4, 2), [0, 3, 0, 3], [0, 0, 1, 1]).graph().with_schedule(partitions=2)
    for row in (0, 3):
        x = torch.ones(4, 16).index_fill(0, torch.tensor(row), torch.nan)
        assert keyreduce.gspmm(graph, "copy_lhs", "min", x).isnan().all()


@each_graph_op
def test_second_derivatives(op):
    edges = random_edges()
    graph = edges.graph().with_schedule(2, 2)
    inputs = [edges.features(*part) for part in (("type", 3), ("u", 3), "e")]
    assert torch.autograd.gradgradcheck(lambda *x: keyreduce.rspmm(graph, *x, "mul", op), inputs)


def stored_bytes(graph):
    return sum(tensor.nbytes for tensor in graph.tensors())


def test_a_graph_keeps_its_partitions_and_they_change_no_bit():
    edges = random_edges(50, 40, 900)
    x = edges.features("u", 40, dtype=torch.float32)
    graph = edges.graph().prepare().with_schedule(16, 3)
    bare = graph.tensors()
    expected = torch.ops.reduce.gspmm(bare, "copy_lhs", "sum", x)
    assert not expected.equal(keyreduce.gspmm(edges.graph(), "copy_lhs", "sum", x))
    assert_same(keyreduce.gspmm(graph, "copy_lhs", "sum", x), expected)
    kept = graph.tensors()
    assert stored_bytes(graph) > sum(tensor.nbytes for tensor in bare)
    for same in (graph, SparseGraph.from_tensors(kept), graph.to("cpu"), graph.prepare()):
        assert_same(keyreduce.gspmm(same, "copy_lhs", "sum", x), expected)
        assert [t.data_ptr() for t in same.tensors()] == [t.data_ptr() for t in kept]
    assert stored_bytes(graph.with_schedule()) == sum(tensor.nbytes for tensor in bare)


def test_a_subgraph_inherits_the_partitions():
    edges = random_edges(9, 6, 40)
    mask = torch.rand(40) < 0.5
    graph = edges.graph().with_schedule(16, 3).prepare().select_edges(mask)
    before = stored_bytes(graph)
    kept = edges.selected(mask)
    inputs = [kept.features(*part) for part in (("type", 20), ("u", 20), "e")]
    assert_close_with_gradients(
        keyreduce.rspmm(graph, *inputs), graphs.rspmm(kept, *inputs), inputs
    )
    assert (graph.schedule(20), stored_bytes(graph)) == ((16, 3), before)


@pytest.mark.large
def test_the_choice_follows_the_graph_and_the_width_but_not_the_threads():
    edges = random_edges(100_000, 20_000, 1_500_000)
    graph, narrow = edges.graph(), edges.graph()
    assert graph.schedule(1) == (1, 1)
    tile, partitions = chosen = graph.schedule(256)
    assert tile < 256
    assert partitions > 1
    assert random_edges(50, 50, 60).graph().schedule(256) == (256, 1)

    x, weight = (edges.features(*part, dtype=torch.float32) for part in (("u", 136), "e"))
    results, threads = [], torch.get_num_threads()
    try:
        for count in (1, 2, 5):
            torch.set_num_threads(count)
            out = keyreduce.gspmm(graph, "mul", "sum", x, weight)
            results.append([out, *torch.autograd.grad(out, [x, weight], out.detach())])
            assert graph.schedule(256) == chosen
    finally:
        torch.set_num_threads(threads)
    assert_same(results[1:], results[:-1])
    single_pass = keyreduce.gspmm(graph.with_schedule(136, 1), "mul", "sum", x, weight)
    assert_close(results[0][0], single_pass)
    keyreduce.gspmm(narrow, "mul", "sum", x[:, :1], weight)
    assert stored_bytes(narrow) < stored_bytes(graph)


def test_schedules_are_scriptable():
    def choose(index: torch.Tensor) -> list[Schedule]:
        graph = SparseGraph.from_edge_index(index, 3).with_schedule(8, 2)
        return [graph.schedule(20), graph.schedule(4, torch.float16, "sddmm")]

    assert saved_and_loaded(script(choose))(torch.tensor([[0], [1]])) == [(8, 2), (4, 2)]


def test_bad_schedules_are_refused():
    graph = random_edges().graph()
    for call, kind, *fragments in [
        (lambda: graph.with_schedule(0), ValueError, "with_schedule: tile", "got 0"),
        (lambda: graph.with_schedule(None, 33), ValueError, "partitions", "1 to 32", "got 33"),
        (lambda: graph.with_schedule(1.5), TypeError, "tile", "an integer"),
        (lambda: graph.schedule(-1), ValueError, "schedule: width", "got -1"),
        (lambda: graph.schedule(4, torch.int32), TypeError, "dtype", "int32"),
        (lambda: graph.schedule(4, sweep="dot"), ValueError, "sweep", "'sddmm'"),
    ]:
        with raises(kind, *fragments):
            call()
