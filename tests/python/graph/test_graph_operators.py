"""The graph operators and their first derivatives, against a gather and a dense reduction."""

import keyreduce
import pytest
import torch
from support import graphs
from support.assertions import assert_close, assert_same
from support.graphs import (
    BINARY,
    FORMATS,
    KINDS,
    RELATIONAL,
    assert_close_with_gradients,
    each_graph_op,
    edges_of,
    random_edges,
)
from support.inputs import LAYOUTS
from support.reference import FLOAT_TYPES

INF, NAN = torch.inf, torch.nan


def check_rspmm(edges, graph, shape, message, op, **options):
    inputs = [edges.features(*part, **options) for part in (("type", *shape), ("u", *shape), "e")]
    result = keyreduce.rspmm(graph, *inputs, message, op)
    assert result.dtype == inputs[0].dtype
    assert_close_with_gradients(result, graphs.rspmm(edges, *inputs, message, op), inputs)


def check_gspmm(edges, graph, shapes, message, op, **options):
    inputs = [
        edges.features("u", *shapes[0], **options),
        edges.features("e", *shapes[1], **options),
    ]
    result = keyreduce.gspmm(graph, message, op, *inputs)
    assert_close_with_gradients(result, graphs.gspmm(edges, message, op, *inputs), inputs)


def check_gsddmm(edges, graph, shapes, message, targets, **options):
    inputs = [
        edges.features(t, *shape, **options) for t, shape in zip(targets, shapes, strict=True)
    ]
    result = keyreduce.gsddmm(graph, message, *inputs, *targets)
    assert_close_with_gradients(result, graphs.gsddmm(edges, message, *inputs, *targets), inputs)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("id_type", [torch.int32, torch.int64], ids=str)
def test_every_operator_on_every_kind_of_graph(kind, form, id_type, device):
    edges = KINDS[kind]().listed_as(form)

    def fresh():
        return edges.graph(form, id_type, device)

    for op in graphs.GRAPH_OPS:
        check_rspmm(edges, fresh(), (4,), "mul", op, device=device)
    check_gspmm(edges, fresh(), [(2, 3), (2, 1)], "add", "max", device=device)
    check_gspmm(edges, fresh(), [(3,), (3,)], "mul", "mean", device=device)
    check_gsddmm(edges, fresh(), [(3,), (3,)], "sub", "uv", device=device)
    check_gsddmm(edges, fresh(), [(2, 3), (2, 3)], "dot", "vu", device=device)
    scores = edges.features("e", 2, device=device)
    assert_close_with_gradients(
        keyreduce.edge_softmax(fresh(), scores), graphs.edge_softmax(edges, scores), [scores]
    )


@each_graph_op
@pytest.mark.parametrize("message", RELATIONAL)
@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
def test_rspmm(message, op, dtype, device):
    edges = random_edges()
    for shape in [(2,), (3, 24)]:
        check_rspmm(
            edges, edges.graph(device=device), shape, message, op, dtype=dtype, device=device
        )


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [0, 1, 3, 7, 8, 15, 16, 17, 20, 33, 64, 65, 100, 130, 1100])
def test_every_width(width, dtype, op, device):
    edges = random_edges(count=20)
    graph = edges.graph(device=device)
    check_rspmm(edges, graph, (width,), "mul", op, dtype=dtype, device=device)
    check_gspmm(edges, graph, [(2, width), (2, 1)], "mul", op, dtype=dtype, device=device)


@pytest.mark.large
@each_graph_op
@pytest.mark.parametrize("shape", [(70,), (40, 9), (3, 700)], ids=str)
def test_a_hub_that_is_cut_into_pieces(shape, op, device):
    edges = KINDS["hub_destination"]()
    graph = edges.graph(device=device)
    check_gspmm(edges, graph, [shape, (*shape[:-1], 1)], "mul", op, device=device)
    check_rspmm(edges, graph, shape, "mul", op, device=device)


@pytest.mark.parametrize("message", RELATIONAL)
def test_rspmm_without_weights_and_with_a_broadcast_relation(message, device):
    edges = random_edges()
    inputs = [edges.features("type", 4, device=device), edges.features("u", 3, 4, device=device)]
    result = keyreduce.rspmm(edges.graph(device=device), *inputs, message=message)
    assert_close_with_gradients(result, graphs.rspmm(edges, *inputs, None, message), inputs)


def test_rspmm_of_vectors_with_a_relation_that_no_edge_has(device):
    graph = keyreduce.SparseGraph.from_edge_index(
        torch.tensor([[0, 1], [1, 1]], device=device), 2, torch.tensor([1, 0], device=device)
    )
    relation = torch.tensor([10.0, 100.0, 1000.0], device=device, requires_grad=True)
    result = keyreduce.rspmm(graph, relation, torch.tensor([1.0, 2.0], device=device))
    assert result.tolist() == [0, 120]
    assert torch.autograd.grad(result.sum(), relation)[0].tolist() == [2, 1, 0]


BROADCASTS = [
    [(3,), (3,)],
    [(3,), ()],
    [(), ()],
    [(), (3,)],
    [(2, 3), (2, 1)],
    [(2, 3), (3,)],
    [(2, 1), (1, 3)],
    [(2, 3, 4), (2, 1, 4)],
    [(1,), (1, 1)],
]


@each_graph_op
@pytest.mark.parametrize("message", BINARY)
def test_gspmm_broadcasts(message, op, device):
    edges = random_edges()
    for shapes in BROADCASTS:
        check_gspmm(edges, edges.graph(device=device), shapes, message, op, device=device)


@each_graph_op
@pytest.mark.parametrize("message", BINARY)
@pytest.mark.parametrize("dtype", FLOAT_TYPES[:3], ids=str)
def test_gspmm_in_each_type(message, op, dtype, device):
    edges = random_edges()
    for shapes in ([(16,), (16,)], [(2, 16), (2, 1)]):
        check_gspmm(
            edges, edges.graph(device=device), shapes, message, op, dtype=dtype, device=device
        )


@pytest.mark.parametrize("message", BINARY)
@pytest.mark.parametrize("targets", [a + b for a in "uve" for b in "uve"])
def test_gsddmm_broadcasts(message, targets, device):
    edges = random_edges()
    for shapes in BROADCASTS[::2]:
        check_gsddmm(edges, edges.graph(device=device), shapes, message, targets, device=device)


@pytest.mark.parametrize("targets", [a + b for a in "uve" for b in "uve"])
def test_dot_broadcasts(targets, device):
    edges = random_edges()
    for shapes in (
        [(5,), (5,)],
        [(2, 5), (5,)],
        [(2, 1, 5), (1, 3, 5)],
        [(1,), (1,)],
        [(0,), (0,)],
    ):
        check_gsddmm(edges, edges.graph(device=device), shapes, "dot", targets, device=device)


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("width", [2, 3, 7, 8, 9, 16, 17, 24, 31, 32, 33, 63, 64, 100, 4200])
def test_dot_at_every_width(width, dtype, device):
    edges = random_edges(count=5)
    graph = edges.graph(device=device)
    check_gsddmm(edges, graph, [(width,), (width,)], "dot", "uv", dtype=dtype, device=device)


def test_a_copy_ignores_the_other_side(device):
    edges = random_edges()
    graph, x, w = edges.graph(device=device), *(edges.features(t, 2, device=device) for t in "ue")
    assert_close(
        keyreduce.gspmm(graph, "copy_lhs", "sum", x, None),
        graphs.gspmm(edges, "copy_lhs", "sum", x, None),
    )
    assert_same(keyreduce.gsddmm(graph, "copy_rhs", None, w, "u", "e"), w)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides_give_the_same_as_contiguous(layout, device):
    edges = random_edges()
    index, types = torch.stack([edges.src, edges.dst]).to(device), edges.type.to(device)
    inputs = [edges.features(*part, device=device) for part in (("type", 2, 4), ("u", 2, 4), "e")]
    upstream = torch.randn(5, 2, 4).to(inputs[0])

    def run(arrange):
        graph = keyreduce.SparseGraph.from_edge_index(arrange(index), 5, arrange(types), 3)
        leaves = [arrange(tensor.detach()).requires_grad_() for tensor in inputs]
        result = keyreduce.rspmm(graph, *leaves, op="max")
        return [result, *torch.autograd.grad(result, leaves, arrange(upstream))]

    assert_same(run(LAYOUTS[layout]), run(lambda tensor: tensor))


def into_one_node(messages, op, device, dtype=torch.float32):
    """The result of three nodes, of which the last gets all messages, and its gradient."""
    count = len(messages)
    graph = edges_of((count, 3), list(range(count)), [2] * count).graph(device=device)
    x = torch.tensor(messages, dtype=dtype, device=device, requires_grad=True)
    result = keyreduce.gspmm(graph, "copy_lhs", op, x, None)
    return result, torch.autograd.grad(result, x, -torch.ones_like(result))[0]


@pytest.mark.parametrize(
    ("messages", "op", "result", "gradient"),
    [
        ([1, 2, 3], "sum", 6, [-1, -1, -1]),
        ([1, 3], "mean", 2, [-0.5, -0.5]),
        ([-1, -2, -3], "max", -1, [-1, 0, 0]),
        ([3, 3, 1], "max", 3, [-0.5, -0.5, 0]),
        ([0, -1], "max", 0, [-1, 0]),
        ([0, 1], "min", 0, [-1, 0]),
        ([INF], "min", INF, [-1]),
        ([-INF, -INF], "max", -INF, [-0.5, -0.5]),
        ([1, NAN, 2], "max", NAN, [0, -1, 0]),
        ([NAN, 1, 2], "min", NAN, [-1, 0, 0]),
    ],
    ids=str,
)
def test_hard_cases_at_the_last_node(messages, op, result, gradient, device):
    got, gradient_of_messages = into_one_node(messages, op, device)
    assert_same(got, torch.tensor([0.0, 0.0, result]))
    assert gradient_of_messages.tolist() == gradient


@pytest.mark.large
@pytest.mark.parametrize(
    ("value", "count", "dtype", "op", "expected"),
    [
        (0.1, 2_000_000, torch.float32, "sum", 2e5),
        (1, 100_000, torch.bfloat16, "sum", 99840),
        (1, 100_000, torch.float16, "mean", 1),
    ],
    ids=str,
)
def test_long_sums_do_not_drift(value, count, dtype, op, expected, device):
    graph = keyreduce.SparseGraph.from_edge_index(
        torch.zeros(2, count, dtype=torch.int32, device=device), 1
    )
    x = torch.full((1, 16), value, dtype=dtype, device=device)
    result = keyreduce.gspmm(graph, "copy_lhs", op, x, None)
    assert result[0].tolist() == pytest.approx([expected] * 16, rel=1e-5)


def test_a_zero_at_a_node_without_edges_does_not_spoil_a_quotient(device):
    graph = edges_of((1, 2), [0], [1]).graph(device=device)
    lhs = torch.tensor([6.0], device=device)
    rhs = torch.tensor([0.0, 2.0], device=device, requires_grad=True)
    result = keyreduce.gsddmm(graph, "div", lhs, rhs)
    assert torch.autograd.grad(result, rhs)[0].tolist() == [0, -1.5]


def test_autocast_promotes_to_the_widest_type(device):
    edges = random_edges()
    relation = edges.features("type", 2, dtype=torch.float32, device=device)
    x = edges.features("u", 2, dtype=torch.bfloat16, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        result = keyreduce.rspmm(edges.graph(device=device), relation, x)
    assert result.dtype == torch.float32
    assert_close(result, graphs.rspmm(edges, relation, x))


def test_a_graph_on_the_cpu_serves_features_on_a_gpu(gpu):
    edges = random_edges()
    check_rspmm(edges, edges.graph(), (4,), "mul", "max", device=gpu)
