"""A HAG gives what `gspmm` gives, with fewer additions."""

import copy

import keyreduce
import numpy as np
import pytest
import torch
from keyreduce import Buffers, SparseGraph, gspmm
from keyreduce.hag import Hag, aggregate, build
from support import graphs
from support.assertions import assert_all_close, assert_close, assert_same, raises
from support.graphs import each_graph_op, random_edges
from support.inputs import LAYOUTS
from support.scriptable_calls import small_hag, through_a_hag
from support.tracing import assert_opcheck_passes, each_backend, saved_and_loaded, script
from torch.autograd import functional


def communities(sources, destinations, density):
    """Two dense halves, with some edges twice."""
    same = (torch.arange(sources)[:, None] % 2) == (torch.arange(destinations) % 2)
    pairs = (torch.rand(sources, destinations) < torch.where(same, density, 0.03)).nonzero()
    pairs = torch.cat([pairs, pairs[torch.rand(len(pairs)) < 0.1]])
    return SparseGraph((sources, destinations), *pairs[torch.randperm(len(pairs))].T)


def check_against_gspmm(hag, graph, op, *shape, dtype=torch.float32, device="cpu"):
    """Small integers add exactly, and tie often."""
    x = torch.randint(-3, 4, (graph.num_src_nodes, *shape)).to(device, dtype).requires_grad_()
    results = aggregate(hag, x, op), gspmm(graph, "copy_lhs", op, x)
    assert_same(*results)
    upstream = torch.randint_like(results[0], -3, 4)
    gradients = [torch.autograd.grad(out, x, upstream)[0] for out in results]
    if op == "mean":
        torch.testing.assert_close(*gradients)
    else:
        assert_same(*gradients)


@each_graph_op
@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=pytest.mark.slow if seed > 5 else []) for seed in range(60)]
)
def test_random_graphs(seed, op, device):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    graph = communities(int(rng.integers(1, 60)), int(rng.integers(1, 60)), rng.random())
    hag = build(graph.to(device), [None, 0, 3][seed % 3], always=True)
    assert hag.additions <= hag.plain_additions
    check_against_gspmm(hag, graph, op, int(rng.choice([1, 3, 20, 64, 70])), device=device)


@each_graph_op
@pytest.mark.parametrize("always", [False, True])
@pytest.mark.parametrize("kind", graphs.KINDS)
def test_every_kind_of_graph(kind, always, op, device):
    graph = graphs.KINDS[kind]().graph()
    check_against_gspmm(build(graph, always=always), graph, op, 2, 3, device=device)


@each_graph_op
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
@pytest.mark.parametrize("shape", [(), (0,), (70,)], ids=str)
def test_types_and_shapes(shape, dtype, op, device):
    graph = communities(20, 16, 0.9)
    check_against_gspmm(build(graph, always=True), graph, op, *shape, dtype=dtype, device=device)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_strides(layout):
    x = torch.randn(4, 70)
    assert_same(aggregate(small_hag(), LAYOUTS[layout](x)), aggregate(small_hag(), x))


def test_nan_and_infinity():
    x = torch.tensor([[1, torch.inf], [torch.nan, torch.inf], [2, torch.inf], [3, -torch.inf]])
    expected = torch.tensor([[torch.nan, torch.inf]] * 2 + [[torch.nan, -torch.inf]])
    assert_same(aggregate(small_hag(), x, "min"), expected)


def test_extra_rows_are_not_rounded_to_16_bits():
    x = torch.tensor([256, 1, 0, 1], dtype=torch.bfloat16)
    assert aggregate(small_hag(), x)[2] == 258


def test_the_saving_is_reported_and_capacity_bounds_it():
    hag = small_hag()
    assert (hag.additions, hag.plain_additions, hag.used_additions) == (3, 7, 3)
    assert repr(hag) == "Hag(additions=3, plain_additions=7, used_additions=3)"
    assert [build(hag.graph, capacity).additions for capacity in (0, 1, 2, 99)] == [7, 5, 3, 3]


def test_nothing_is_used_where_nothing_pays():
    hag = build(random_edges(500, 500, 3000).graph())
    assert hag.additions < hag.used_additions == hag.plain_additions


@pytest.mark.large
def test_a_modest_saving_takes_only_some_nodes_and_only_wide_rows():
    graph = communities(300, 300, 0.85)
    hag = build(graph)
    assert hag.additions < hag.used_additions < hag.plain_additions
    for op in graphs.GRAPH_OPS:
        check_against_gspmm(hag, graph, op, 64)
    for width, used in ((63, False), (64, True)):
        x = torch.randn(300, width)
        assert aggregate(hag, x).equal(gspmm(graph, "copy_lhs", "sum", x)) != used


def test_the_search_is_deterministic_and_ignores_the_order_of_the_edges():
    graph = communities(80, 80, 0.7)
    src, dst = graph.coo()
    other = SparseGraph((80, 80), src.flip(0), dst.flip(0))
    x = torch.randn(80, 5)
    assert_same(*(aggregate(build(one, always=True), x) for one in (graph, other)))


@pytest.mark.large
def test_hubs_take_linear_work_and_are_still_shared():
    """Two destinations with 100,000 sources have 10**10 pairs, and so have two such sources."""
    many, two = torch.arange(100_000).repeat(2), torch.arange(2).repeat_interleave(100_000)
    for graph in (SparseGraph((100_000, 2), many, two), SparseGraph((2, 100_000), two, many)):
        hag = build(graph, always=True)
        assert hag.additions < 0.51 * hag.plain_additions
        check_against_gspmm(hag, graph, "sum", 2)


def test_nested_neighbourhoods_stay_shallow():
    """Each destination has the sources of the one before and one more, which invites a chain."""
    graph = SparseGraph((120, 120), *torch.triu_indices(120, 120))
    hag = build(graph, always=True)
    assert hag.additions < hag.plain_additions / 5
    check_against_gspmm(hag, graph, "sum", 3)


@pytest.mark.large
@pytest.mark.parametrize("name", ["facebook_ego", "imdb_binary"])
def test_real_graphs_need_a_third_of_the_additions(name, data_dir):
    arrays = np.load(data_dir / "graphs" / f"{name}.npz")
    graph = SparseGraph.from_edge_index(
        torch.from_numpy(arrays["edge_index"]), int(arrays["num_nodes"])
    )
    hag = build(graph, always=True)
    assert 3 * hag.additions <= hag.plain_additions
    for op in graphs.GRAPH_OPS:
        check_against_gspmm(hag, graph, op, 70)
    check_against_gspmm(build(graph), graph, "sum", 70)
    x, threads = torch.randn(graph.num_src_nodes, 70), torch.get_num_threads()
    expected = aggregate(hag, x)
    try:
        torch.set_num_threads(threads + 1)
        assert_same(aggregate(hag, x), expected)
    finally:
        torch.set_num_threads(threads)


@each_graph_op
def test_derivatives_of_every_order_and_mode(op, device):
    hag = small_hag().to(device)
    x = torch.randn(4, 2, dtype=torch.float64, device=device, requires_grad=True)

    def function(x):
        return aggregate(hag, x, op).sin()

    assert torch.autograd.gradcheck(function, x, check_forward_ad=True, check_batched_grad=True)
    assert torch.autograd.gradgradcheck(function, x, check_fwd_over_rev=True)
    hessian = torch.func.hessian(lambda x: function(x).sum())(x)
    assert_close(hessian, functional.hessian(lambda x: function(x).sum(), x))


class Holder(torch.nn.Module):
    def __init__(self, hag):
        super().__init__()
        self.hag = Buffers(hag.tensors())

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return through_a_hag(x, self.hag())


def assert_equals_eager(model, always):
    x = torch.randn(4, 3, dtype=torch.float64, requires_grad=True)
    results = model(x), Holder(build(small_hag().graph, always=always))(x)
    assert_all_close(*([y, *torch.autograd.grad(y.sum(), x)] for y in results))


@pytest.mark.no_kernels
@pytest.mark.parametrize("always", [False, True])
def test_it_is_saved_and_scripted_like_a_graph(always, tmp_path):
    model = Holder(build(small_hag().graph, always=always))
    torch.save(model.state_dict(), tmp_path / "state.pt")
    other = Holder(build(communities(30, 30, 0.9)))
    other.load_state_dict(torch.load(tmp_path / "state.pt"))
    program = torch.export.export(model, (torch.ones(4, 3, dtype=torch.float64),)).module()
    for same in (other, copy.deepcopy(model), saved_and_loaded(script(model)), program):
        assert_equals_eager(same, always)


@pytest.mark.no_kernels
def test_a_script_can_build_one():
    def function(index: torch.Tensor, x: torch.Tensor):
        hag = keyreduce.hag.build(SparseGraph.from_edge_index(index, 4), None, True)
        return (
            hag.additions,
            hag.plain_additions,
            hag.used_additions,
            hag.graph.num_edges,
            aggregate(hag, x).sum(),
        )

    index = torch.stack(small_hag().graph.coo())
    assert saved_and_loaded(script(function))(index, torch.ones(4)) == (3, 7, 3, 10, 10)


@pytest.mark.no_kernels
@each_backend
def test_compiled(backend):
    torch.compiler.reset()
    assert_equals_eager(torch.compile(Holder(small_hag()), backend=backend, fullgraph=True), True)


@pytest.mark.slow
@pytest.mark.parametrize("op", ["sum", "max"])
def test_opcheck(op):
    x = torch.randn(4, 3, requires_grad=True)
    assert_opcheck_passes(
        torch.ops.reduce._hag_reduce, small_hag().tensors(), x, op, False, x.dtype
    )


def test_bad_calls_are_refused():
    hag, x = small_hag(), torch.ones(4)
    for call, kind, *fragments in [
        (lambda: build(hag), TypeError, "hag.build: graph", "got Hag"),
        (lambda: build(hag.graph, -1), ValueError, "capacity", "got -1"),
        (lambda: build(hag.graph, 0.5), TypeError, "capacity", "an integer"),
        (lambda: aggregate(hag.graph, x), TypeError, "hag.aggregate: hag", "got SparseGraph"),
        (lambda: aggregate(hag, x[:3]), ValueError, "hag.aggregate: input", "4 rows", "got 3"),
        (lambda: aggregate(hag, x.long()), TypeError, "input", "got int64"),
        (lambda: aggregate(hag, x, "std"), ValueError, "op", "'mean'", "got 'std'"),
        (lambda: Hag.from_tensors(hag.graph.tensors()), ValueError, "marker"),
        (lambda: Hag.from_tensors(hag.tensors()[:9]), ValueError, "whole list"),
    ]:
        with raises(kind, *fragments):
            call()


@pytest.mark.host_errors
def test_a_damaged_hag_gives_an_error_or_the_same_result():
    x = torch.randint(9, (4, 20)).float().requires_grad_()

    def run(tensors):
        out = aggregate(Hag.from_tensors(tensors), x)
        return [out, *torch.autograd.grad(out.square().sum(), x)]

    graphs.assert_damage_is_refused_or_harmless(run, small_hag().tensors())
