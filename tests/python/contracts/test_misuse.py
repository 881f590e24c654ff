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


def test_editing_shared_ids_before_the_backward_pass_is_an_error():
    sources, x = torch.tensor([0, 1]), torch.ones(2, requires_grad=True)
    graph = SparseGraph((2, 1), sources, cdst_ids=torch.tensor([0, 2]))
    total = keyreduce.gspmm(graph, "copy_lhs", "sum", x).sum()
    sources.zero_()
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
