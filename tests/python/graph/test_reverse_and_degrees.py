"""`reverse`, `in_degrees` and `out_degrees`, whatever formats a graph holds."""

import keyreduce
import pytest
import torch
from keyreduce import SparseGraph
from support.assertions import assert_same
from support.inputs import offsets_of

SIZE = 7, 5


def edges(form, dtype, device):
    src, dst, types = (torch.randint(bound - 1, (40,)).to(device, dtype) for bound in (*SIZE, 4))
    src, dst = (
        (src.sort().values if form == "csr" else src),
        (dst.sort().values if form == "csc" else dst),
    )
    ids = {
        "csr": {"csrc_ids": offsets_of(src, SIZE[0]).to(dtype), "dst_ids": dst},
        "csc": {"cdst_ids": offsets_of(dst, SIZE[1]).to(dtype), "src_ids": src},
    }.get(form, {"src_ids": src, "dst_ids": dst})
    graph = SparseGraph(SIZE, **ids, edge_type=types, num_types=3)
    return graph.with_schedule(2, 2).prepare() if form == "prepared" else graph, src, dst, types


def each_graph(test):
    forms = pytest.mark.parametrize("form", ["coo", "csr", "csc", "prepared"])
    return forms(pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)(test))


@each_graph
def test_degrees(form, dtype, device):
    graph, src, dst, _ = edges(form, dtype, device)
    for _ in range(2):
        assert_same(graph.out_degrees(), src.bincount(minlength=SIZE[0]))
        assert_same(graph.in_degrees(), dst.bincount(minlength=SIZE[1]))
        graph.in_degrees().zero_()


@each_graph
def test_reverse_equals_a_graph_built_the_other_way(form, dtype, device):
    graph, src, dst, types = edges(form, dtype, device)
    # Whole numbers add up exactly in any order.
    inputs = [torch.randint(9, shape).float().to(device) for shape in ((3, 4), (SIZE[1], 4), (40,))]

    def everything(graph):
        out = keyreduce.rspmm(graph, *(one.requires_grad_() for one in inputs))
        formats = graph.coo(), graph.csr(), graph.csc(), graph.edge_type
        return out, torch.autograd.grad(out, inputs, out), formats

    built = SparseGraph(SIZE[::-1], dst, src, edge_type=types, num_types=3)
    assert_same(everything(graph.reverse()), everything(built))
    assert_same(graph.reverse().reverse().tensors(), graph.tensors())
    assert_same(graph.coo(), (src, dst))


def test_a_reversed_graph_sorts_nothing_again():
    graph = edges("prepared", torch.int64, "cpu")[0]
    shared = {tensor.data_ptr() for tensor in graph.tensors()}
    assert {tensor.data_ptr() for tensor in graph.reverse().prepare().tensors()} == shared
