"""Derivatives of the graph operators, of any order and in both modes."""

from functools import partial

import keyreduce
import pytest
import torch
from support import graphs
from support.allocations import largest_allocation
from support.assertions import assert_all_close, assert_same
from support.derivatives import TRANSFORMS, check_two_orders, of_one_input, third_derivatives
from support.graphs import BINARY, GRAPH_OPS, RELATIONAL, random_edges
from support.inputs import random_values


def _rspmm(message, op):
    return [("type", 4), ("u", 4), "e"], lambda module, graph, *xs: module.rspmm(
        graph, *xs, message, op
    )


def _gspmm(message, op, *edge_shape):
    parts = [("u", 2, 2), ("e", *edge_shape)]
    return parts, lambda module, graph, *xs: module.gspmm(graph, message, op, *xs)


def _gsddmm(message, targets, *rhs_shape):
    parts = [(targets[0], 2, 2), (targets[1], *rhs_shape)]
    return parts, lambda module, graph, *xs: module.gsddmm(graph, message, *xs, *targets)


PROBLEMS = {
    **{f"rspmm-{m}-{op}": _rspmm(m, op) for m in RELATIONAL for op in GRAPH_OPS},
    **{f"gspmm-{m}-{op}": _gspmm(m, op, 2, 2) for m in BINARY for op in GRAPH_OPS},
    **{f"gspmm-heads-{m}-{op}": _gspmm(m, op, 2, 1) for m in BINARY[:4] for op in GRAPH_OPS},
    **{
        f"gsddmm-{m}-{t}": _gsddmm(m, t, 1, 2) for m in [*BINARY, "dot"] for t in ("uv", "ve", "eu")
    },
    "edge_softmax": ([("e", 2)], lambda module, graph, x: module.edge_softmax(graph, x)),
}
SAMPLE = {
    "rspmm-mul-sum",
    "rspmm-add-mean",
    "rspmm-rotate-max",
    "gspmm-div-min",
    "gspmm-heads-sub-max",
    "gspmm-heads-div-sum",
    "gsddmm-dot-uv",
    "gsddmm-div-uv",
    "edge_softmax",
}
each_problem = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name in SAMPLE else pytest.mark.slow) for name in PROBLEMS],
)


def problem(name, device):
    """The operator and its reference as functions from float tensors to tuples, and inputs."""
    parts, call = PROBLEMS[name]
    # No duplicates, whose ties have no derivative. Destination 2 has no edges.
    edges = graphs.edges_of((3, 4), [2, 0, 1, 0, 2, 1], [3, 0, 3, 1, 0, 0], [0, 1, 1, 0, 1, 0])
    inputs = tuple(edges.features(*part, device=device) for part in parts)

    def tied_to_all(module, graph, *xs):
        return (call(module, graph, *xs), *(2 * x for x in xs if "copy" in name))

    return (
        partial(tied_to_all, keyreduce, edges.graph(device=device)),
        partial(tied_to_all, graphs, edges),
        inputs,
    )


@each_problem
def test_two_orders_match_finite_differences(name, device):
    function, _, inputs = problem(name, device)
    check_two_orders(function, inputs)


@each_problem
def test_third_derivative_matches_dense_autograd(name, device):
    function, naive, inputs = problem(name, device)
    assert_all_close(third_derivatives(function, inputs), third_derivatives(naive, inputs))


@each_problem
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_function_transform_matches_dense_autograd(name, transform, device):
    function, naive, inputs = problem(name, device)
    assert_all_close(transform(function, inputs), transform(naive, inputs))


@each_problem
def test_vmap_over_each_input_alone_matches_a_loop(name, device):
    function, naive, inputs = problem(name, device)
    for position, tensor in enumerate(inputs):
        samples = [random_values(*tensor.shape, device=device) for _ in range(3)]
        result = torch.vmap(of_one_input(function, inputs, position), -1)(torch.stack(samples, -1))
        looped = zip(*map(of_one_input(naive, inputs, position), samples), strict=True)
        assert_all_close(result, [torch.stack(outputs) for outputs in looped])


@each_problem
def test_the_gradient_of_each_input_alone(name, device):
    function, naive, inputs = problem(name, device)
    for position, leaf in enumerate(inputs):
        alone = [x if x is leaf else x.detach() for x in inputs]
        totals = [sum(y.sin().sum() for y in f(*alone)) for f in (function, naive)]
        assert_all_close(*(torch.autograd.grad(total, alone[position]) for total in totals))


@pytest.mark.parametrize("op", ["sum", "mean"])
def test_backward_twice_after_the_input_was_edited(op, device):
    graph = graphs.edges_of((2, 2), [0, 1], [0, 1]).graph(device=device)
    leaf = torch.ones(2, 3, device=device, requires_grad=True)
    x = leaf.clone()
    total = keyreduce.gspmm(graph, "mul", op, x, x.new_tensor([2, 5])).sum()
    x.add_(1)
    for _ in range(2):
        total.backward(retain_graph=True)
    assert leaf.grad.tolist() == [[4] * 3, [10] * 3]


class Calls(torch.utils._python_dispatch.TorchDispatchMode):
    """Notes each operator that is called."""

    def __init__(self):
        super().__init__()
        self.operators = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.operators.append(function)
        return function(*args, **(kwargs or {}))


@pytest.mark.no_kernels
@pytest.mark.parametrize(
    ("parts", "call"),
    [
        *(
            ([("type", 64), ("u", 64), "e"], _rspmm(m, op)[1])
            for m in RELATIONAL
            for op in GRAPH_OPS
        ),
        *(
            (parts, _gspmm(m, op)[1])
            for m in BINARY[:4]
            for op in ("sum", "max")
            for parts in ([("u", 2, 32), ("e", 2, 1)], [("u", 32, 2), ("e", 2)])
        ),
        ([("u", 2, 32), ("v", 2, 32)], _gsddmm("dot", "uv")[1]),
        ([("u", 8, 8), ("e", 8)], _gsddmm("dot", "ue")[1]),
    ],
)
def test_nothing_takes_edges_times_width(parts, call):
    edges = random_edges(10, 10, 1000)
    inputs = [edges.features(*part) for part in parts]

    def two_orders():
        result = call(keyreduce, edges.graph(), *inputs)
        firsts = torch.autograd.grad(result.square().sum(), inputs, create_graph=True)
        torch.autograd.grad(sum(first.square().sum() for first in firsts), inputs)

    assert 1000 <= largest_allocation(two_orders) <= 1000 * 8 * 8


@pytest.mark.no_kernels
@pytest.mark.parametrize(("trained", "products"), [([0], 1), ([1], 1), ([2], 1), ([0, 1, 2], 3)])
def test_only_the_gradients_asked_for_are_computed(trained, products):
    edges = random_edges()
    inputs = [edges.features(*part) for part in (("type", 2), ("u", 2), "e")]
    total = keyreduce.rspmm(edges.graph(), *inputs).sum()
    with Calls() as seen:
        torch.autograd.grad(total, [inputs[i] for i in trained])
    assert seen.operators.count(torch.ops.reduce._edge_product.default) == products


@pytest.mark.large
@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize("shape", [(1,), (20,), (3, 200)], ids=str)
def test_the_bits_do_not_depend_on_the_thread_count(shape, op):
    edges = random_edges(300, 200, 20000)
    edges.dst[::2] = 7
    parts = [("u", *shape), ("e", *shape[:-1], 1), ("type", *shape), "e"]
    x, heads, relation, weight = inputs = [
        edges.features(*part, dtype=torch.float32) for part in parts
    ]

    def on(threads):
        before = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            graph = edges.graph()
            result = keyreduce.rspmm(graph, relation, x, weight, op=op) + keyreduce.gspmm(
                graph, "mul", op, x, heads
            )
            return [result, *torch.autograd.grad(result, inputs, result.detach())]
        finally:
            torch.set_num_threads(before)

    assert_same([on(2), on(7)], [on(1)] * 2)
