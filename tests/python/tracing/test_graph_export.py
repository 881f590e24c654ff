"""The graph operators under TorchScript, `torch.compile`, `torch.export` and opcheck."""

import keyreduce
import pytest
import torch
from support import graphs
from support.assertions import assert_close
from support.graphs import assert_close_with_gradients, random_edges
from support.tracing import (
    Module,
    assert_opcheck_passes,
    each_backend,
    exported,
    saved_and_loaded,
    script,
)
from torch import Tensor

ops = torch.ops.reduce


def layer(graph: keyreduce.SparseGraph, relation: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    attention = keyreduce.edge_softmax(graph, keyreduce.gsddmm(graph, "dot", x, x))
    y = keyreduce.gspmm(graph, "mul", "mean", x, attention)
    return keyreduce.rspmm(graph, relation, y, weight, "rotate", "max")


def naive_layer(edges, relation, x, weight):
    attention = graphs.edge_softmax(edges, graphs.gsddmm(edges, "dot", x, x))
    y = graphs.gspmm(edges, "mul", "mean", x, attention)
    return graphs.rspmm(edges, relation, y, weight, "rotate", "max")


class BuildsItsGraph(torch.nn.Module):
    def forward(
        self, src: Tensor, dst: Tensor, types: Tensor, relation: Tensor, x: Tensor, weight: Tensor
    ):
        index = torch.stack([src, dst])
        graph = keyreduce.SparseGraph.from_edge_index(index, x.shape[0], types, relation.shape[0])
        return layer(graph, relation, x, weight)


class HoldsItsGraph(torch.nn.Module):
    def __init__(self, graph):
        super().__init__()
        self.edges = keyreduce.Buffers(graph.tensors())

    def forward(self, relation: Tensor, x: Tensor, weight: Tensor):
        return layer(keyreduce.SparseGraph.from_tensors(self.edges()), relation, x, weight)


def problem(nodes, device):
    edges = random_edges(nodes, nodes, 3 * nodes)
    ids = [part.to(device) for part in (edges.src, edges.dst, edges.type)]
    return (
        edges,
        ids,
        [edges.features(*part, device=device) for part in (("type", 4), ("u", 4), "e")],
    )


def check_builder(model, device, sizes=(5, 11)):
    for nodes in sizes:
        edges, ids, inputs = problem(nodes, device)
        assert_close_with_gradients(model(*ids, *inputs), naive_layer(edges, *inputs), inputs)


def test_a_scripted_model_builds_its_graph(device):
    check_builder(saved_and_loaded(script(BuildsItsGraph())), device, (5, 11, 5, 7))


@pytest.mark.parametrize("prepared", [False, True])
def test_a_scripted_model_carries_its_graph(prepared, device):
    edges, _, inputs = problem(6, device)
    graph = edges.graph().prepare() if prepared else edges.graph()
    model = saved_and_loaded(script(HoldsItsGraph(graph))).to(device)
    assert_close_with_gradients(model(*inputs), naive_layer(edges, *inputs), inputs)


def test_every_member_of_a_graph_is_scriptable(device):
    def members(offsets: Tensor, src: Tensor, mask: Tensor):
        whole = keyreduce.SparseGraph((3, 2), src_ids=src, cdst_ids=offsets, edge_type=src)
        graph = whole.to(src.device).prepare(False).select_edges(mask)
        sizes = graph.num_src_nodes, graph.num_dst_nodes, graph.num_edges, graph.num_types
        x = torch.ones(3, 1, device=src.device)
        dropped_in = keyreduce.generalized_rspmm(torch.stack([src, src]), src, x[:, 0], x, x)
        return graph.coo(), graph.csr(), graph.csc(), graph.edge_type, sizes, dropped_in

    arguments = [
        torch.tensor(part, device=device) for part in ([0, 1, 3], [2, 0, 1], [True, False, True])
    ]
    torch.testing.assert_close(script(members)(*arguments), members(*arguments))


@each_backend
def test_a_compiled_model_builds_its_graph(backend, device):
    torch.compiler.reset()
    check_builder(
        torch.compile(BuildsItsGraph(), backend=backend, fullgraph=True, dynamic=True), device
    )


@each_backend
@pytest.mark.parametrize("prepared", [pytest.param(False, marks=pytest.mark.slow), True])
def test_compiled_use_of_a_graph_built_beforehand(prepared, backend, device):
    torch.compiler.reset()
    edges, _, inputs = problem(6, device)
    graph = edges.graph(device=device).prepare() if prepared else edges.graph(device=device)
    function = torch.compile(layer, backend=backend, fullgraph=True)
    assert_close_with_gradients(function(graph, *inputs), naive_layer(edges, *inputs), inputs)


@pytest.mark.parametrize("decompose", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_an_exported_model_builds_its_graph(decompose, device):
    _, ids, inputs = problem(6, device)
    check_builder(exported(BuildsItsGraph(), *ids, *inputs, decompose=decompose), device)


@pytest.mark.slow
def test_an_exported_model_infers_the_number_of_types():
    def function(src, dst, types, relation, x):
        graph = keyreduce.SparseGraph.from_edge_index(torch.stack([src, dst]), x.shape[0], types)
        return keyreduce.rspmm(graph, relation, x)

    edges, ids, (relation, x, _) = problem(6, "cpu")
    program = torch.export.export(Module(function), (*ids, relation, x)).module()
    for types in (edges.type, edges.type % 2):
        expected = graphs.rspmm(edges._replace(type=types), relation, x)
        assert_close(program(*ids[:2], types, relation, x), expected)


@pytest.mark.parametrize("typed", [False, True])
def test_an_exported_graph_may_get_partitions_that_its_trace_lacks(typed, device):
    def function(src, dst, types, x):
        graph = keyreduce.SparseGraph((6, 6), src, dst, None, None, types if typed else None)
        graph = graph.with_schedule(2, 2).prepare()
        derived = graph, graph.reverse(), graph.select_edges(src != 1), graph.with_schedule(3, 3)
        return [keyreduce.gspmm(one, "copy_lhs", "sum", x) for one in derived]

    _, ids, (_, x, _) = problem(6, device)
    program = torch.export.export(Module(function), (*ids, x)).module()
    torch.testing.assert_close(program(*ids, x), function(*ids, x))


def test_an_exported_model_carries_its_graph(device):
    edges, _, inputs = problem(6, device)
    program = torch.export.export(
        HoldsItsGraph(edges.graph(device=device).prepare()), tuple(inputs)
    )
    assert_close(program.module()(*inputs), naive_layer(edges, *inputs))


@pytest.mark.parametrize(
    "name",
    [
        "rspmm",
        "_edge_product",
        "_checked_size",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("generalized_rspmm", "gspmm", "gsddmm", "edge_softmax")
        ),
    ],
)
def test_opcheck(name, device):
    edges, (src, dst, types), (relation, x, weight) = problem(5, device)
    graph = edges.graph(device=device).prepare().tensors()
    heads = x.detach().view(5, 2, 2).requires_grad_()
    arguments = {
        "rspmm": (graph, relation, x, weight, "mul", "max"),
        "generalized_rspmm": (torch.stack([src, dst]), types, weight, relation, x, "add", "add"),
        "gspmm": (graph, "div", "mean", x, weight),
        "gsddmm": (graph, "dot", x, x),
        "edge_softmax": (graph, weight),
        "_checked_size": (src, 5, "src"),
        "_edge_product": (graph, [heads], [0], [0], "mul", "sum", 1, "", x.dtype, 0.0, True),
    }
    assert_opcheck_passes(getattr(ops, name), *arguments[name])
