"""Editing the tensors of a stored object, or misusing an operator, does no silent harm."""

import keyreduce
import pytest
import torch
from keyreduce import Plan, SparseGraph
from support.assertions import raises
from support.graphs import two_loops
from support.tracing import script
from torch import Tensor


def edit_in_a_script(keys: Tensor) -> tuple[Tensor, Tensor]:
    plan, graph = Plan(keys, 0), SparseGraph((3, 3), keys, keys, None, None, None, None)
    plan.keys.zero_()
    graph.to(keys.device, non_blocking=True).coo()[0].zero_()
    return plan.keys, graph.coo()[0]


def test_accessors_give_copies_under_torchscript():
    keys, sources = script(edit_in_a_script)(torch.tensor([2, 1]))
    assert (keys.tolist(), sources.tolist()) == ([[1], [2]], [2, 1])


def test_editing_a_graphs_own_tensors_before_the_backward_pass_is_an_error():
    sources, x = torch.tensor([0, 1]), torch.ones(2, requires_grad=True)
    graph = SparseGraph((2, 1), sources, cdst_ids=torch.tensor([0, 2]))
    total = keyreduce.gspmm(graph, "copy_lhs", "sum", x).sum()
    graph.tensors()[5].zero_()
    with raises(RuntimeError, "modified by an inplace operation"):
        total.backward()


def test_a_second_backward_pass_needs_retain_graph():
    total = keyreduce.gspmm(two_loops(), "copy_lhs", "sum", torch.ones(1, requires_grad=True)).sum()
    total.backward()
    with raises(RuntimeError, "a second time"):
        total.backward()


def test_bools_are_not_taken_for_integers():
    values, keys = torch.ones(2), torch.eye(2, dtype=torch.int64)
    with raises(TypeError, "by_key", "columns", "list of bool"):
        keyreduce.by_key(values, keys, [True, False])
    with raises(TypeError, "Plan", "columns", "got bool"):
        Plan(keys, True)
    with raises(TypeError, "hag.build", "capacity", "got bool"):
        keyreduce.hag.build(two_loops(), True)


def test_the_gradient_of_a_complex_broadcast_is_refused_by_name():
    reduced = torch.ones(1, dtype=torch.complex64, requires_grad=True)
    with raises(TypeError, "Plan.broadcast", "reduced", "complex64"):
        Plan(torch.tensor([0, 0]), 0).broadcast(reduced).abs().sum().backward()


@pytest.mark.host_errors
@pytest.mark.parametrize("value", [-1, 99])
@pytest.mark.parametrize(("position", "part"), [(6, "offsets"), (7, "order"), (11, "offsets")])
def test_selecting_from_a_damaged_graph_names_the_damage(position, part, value):
    graph = SparseGraph((2, 2), torch.tensor([1, 0]), torch.tensor([0, 1])).prepare()
    graph.tensors()[position][1] = value
    with raises(IndexError, "select_edges", "damaged", part, f"got {value}"):
        graph.select_edges(torch.tensor([True, False]))


def test_a_huge_edge_type_is_reported_as_it_came():
    ids = torch.tensor([0])
    with raises(ValueError, "SparseGraph", "edge_type", 2**62):
        SparseGraph((1, 1), ids, ids, edge_type=torch.tensor([2**62]))


def test_a_negative_size_of_ids_is_refused():
    with raises(ValueError, "_checked_size", "must not be negative", -(2**63)):
        torch.ops.reduce._checked_size(torch.tensor([0]), -(2**63), "ids")


def test_more_key_columns_than_memory_are_refused():
    values, keys = torch.ones(2), torch.tensor([0, 1])
    wide = torch.empty(0, 2**47, dtype=torch.int64)
    with raises(ValueError, "key columns", "memory", 2**47):
        keyreduce.by_key(values, keys, [0], "sum", [torch.ones(0, 3)], [wide])


@pytest.mark.parametrize("order", [3, 4, 2**63 - 1])
def test_a_cubic_spline_has_no_fourth_derivative(order):
    table = keyreduce.equivariant.RadialTable.fit(lambda r: r[:, None] ** 3, low=0, high=1)
    distances = torch.tensor([0.3], requires_grad=True)
    values, _ = torch.ops.reduce._spline_basis(*table.tensors()[2:4], distances, order)
    assert bool(values.any()) == (order == 3)
    assert torch.autograd.grad(values[0, 0], distances)[0].item() == 0


@pytest.mark.parametrize("width", [2**47, 2**63 - 1])
def test_no_rows_of_any_width_give_an_empty_softmax(width):
    ids, scores = torch.zeros(0, dtype=torch.int64), torch.empty(0, width, requires_grad=True)
    graph, plan = SparseGraph((3, 3), ids, ids), Plan.from_index(ids, 3)
    for result in keyreduce.edge_softmax(graph, scores), plan.softmax(scores):
        assert torch.autograd.grad(result, scores, result)[0].shape == (0, width)
