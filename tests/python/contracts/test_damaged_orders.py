"""An order that names a row twice is an error: on loading, and in each call that follows it."""

import keyreduce
import pytest
import torch
from keyreduce import Plan, SparseGraph, equivariant
from support.assertions import raises
from support.contracts import STORED

ROWS = 12
INDEX = torch.arange(ROWS) * 2 % 3
ops = torch.ops.reduce


def repeating(order):
    """Overwrite one entry of an order with another, in place."""
    order[1] = order[-1]
    return order


def is_order(tensor):
    return tensor.dim() == 1 and sorted(tensor.tolist()) == list(range(ROWS))


def shuffled_graph():
    ends = torch.stack([INDEX, INDEX.flip(0)])
    return SparseGraph.from_edge_index(ends, 3, torch.arange(ROWS) % 2)


@pytest.mark.host_errors
@pytest.mark.parametrize(
    ("make", "orders"),
    [
        (lambda: Plan(INDEX, 0, [torch.arange(ROWS) % 5]), 2),
        (lambda: shuffled_graph().with_schedule(partitions=2).prepare(), 5),
        (lambda: keyreduce.hag.build(shuffled_graph()), 3),
    ],
    ids=["plan", "graph", "hag"],
)
def test_loading_refuses_it(make, orders):
    stored = make()
    whole = stored.tensors()
    positions = [position for position, tensor in enumerate(whole) if is_order(tensor)]
    assert len(positions) == orders
    for position in positions:
        tensors = [*whole[:position], repeating(whole[position].clone()), *whole[position + 1 :]]
        with raises(IndexError, type(stored).__name__, "damaged", "twice"):
            type(stored).from_tensors(tensors)


def on_a_plan(call):
    def run(x):
        plan = Plan.from_index(INDEX, 3)
        repeating(plan.tensors()[3])
        return call(plan, x, plan.tensors()[2:])

    return run


def on_a_graph(call):
    def run(x):
        graph = shuffled_graph().prepare()
        for order in filter(is_order, graph.tensors()):
            repeating(order)
        return call(graph, x)

    return run


def weights_gradient(graph, x):
    weights = x[:, :4].requires_grad_()
    product = STORED["equivariant.TensorProduct"][0](INDEX)
    out = equivariant.convolve(graph, product, x[:3, :4], x[:, :4], weights)
    return torch.autograd.grad(out.sum(), weights)


CALLS = {
    "sum": on_a_plan(lambda plan, x, _: plan.reduce(x)),
    "std": on_a_plan(lambda plan, x, _: plan.reduce(x, "std")),
    "prod": on_a_plan(lambda plan, x, _: plan.reduce(x, "prod")),
    "softmax": on_a_plan(lambda plan, x, _: plan.softmax(x)),
    "_segment_reduce": on_a_plan(lambda _, x, mapping: ops._segment_reduce(x, *mapping, "max", 0)),
    "_row_weights": on_a_plan(lambda _, x, mapping: ops._row_weights(x, *mapping, "max")),
    "_product_derivative": on_a_plan(lambda _, x, parts: ops._product_derivative(x[:, :2], *parts)),
    "gspmm": on_a_graph(lambda graph, x: ops.gspmm(graph.tensors(), "mul", "sum", x[:3], x[:, 0])),
    "gsddmm": on_a_graph(lambda graph, x: ops.gsddmm(graph.tensors(), "dot", x[:3], x[:3])),
    "edge_softmax": on_a_graph(lambda graph, x: ops.edge_softmax(graph.tensors(), x)),
    "convolve": on_a_graph(weights_gradient),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_refuses_an_order_that_was_edited_later(name, request):
    # The emulated CUDA kernels raise a device-side assertion.
    kind = RuntimeError if request.config.getoption("emulated") else IndexError
    with pytest.raises(kind, match="is damaged"):
        CALLS[name](torch.randn(ROWS, 20))
