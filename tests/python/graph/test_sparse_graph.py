"""Building a graph, its formats, subgraphs, storing it, and bad input."""

import copy
import io
import pickle

import keyreduce
import pytest
import torch
from keyreduce import SparseGraph
from support import graphs
from support.assertions import assert_close, assert_same, raises
from support.graphs import FORMATS, KINDS, assert_close_with_gradients, random_edges
from support.inputs import INT64_MAX, INT64_MIN, offsets_of
from torch.profiler import ProfilerActivity, profile

each_format = pytest.mark.parametrize("form", FORMATS)


def ids(*values):
    return torch.tensor(values, dtype=torch.int64)


def check_formats(graph, edges, id_type=torch.int64):
    sizes = (graph.num_src_nodes, graph.num_dst_nodes, graph.num_edges, graph.num_types)
    assert sizes == (*edges.size, len(edges.src), edges.num_types)
    assert_same(graph.edge_type.long(), edges.type)
    assert_same(graph.coo(), [edges.src.to(id_type), edges.dst.to(id_type)])
    for form, own, other, size in (
        (graph.csr(), edges.src, edges.dst, edges.size[0]),
        (graph.csc(), edges.dst, edges.src, edges.size[1]),
    ):
        order = own.argsort(stable=True)
        assert_same(
            form, [part.to(id_type) for part in (offsets_of(own, size), other[order], order)]
        )


def train_step(graph, edges, device="cpu"):
    inputs = [edges.features(*part, device=device) for part in (("type", 2), ("u", 2), "e")]
    result = keyreduce.rspmm(graph, *inputs)
    assert_close_with_gradients(result, graphs.rspmm(edges, *inputs), inputs)


def groupings_during(call):
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        call()
    sorts = "reduce::_group_index", "keyreduce::sort_edges"
    return sum(event.name in sorts for event in profiler.events())


@each_format
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("id_type", [torch.int32, torch.int64], ids=str)
def test_each_format_gives_the_others(form, kind, id_type, device):
    edges = KINDS[kind]().listed_as(form)
    check_formats(edges.graph(form, id_type, device), edges, id_type)


@each_format
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0, 0.6, 1])
def test_selected_edges_equal_a_graph_of_those(form, kind, share, device):
    edges = KINDS[kind]().listed_as(form)
    graph = edges.graph(form, device=device)
    for _ in range(2):
        mask = torch.rand(len(edges.src)) < share
        graph, edges = graph.select_edges(mask.to(device)), edges.selected(mask)
        check_formats(graph, edges)
        train_step(graph, edges, device)


def test_formats_are_built_when_first_needed_and_only_once():
    edges = random_edges()
    graph, x = edges.graph(), edges.features("u", 2)
    with torch.no_grad():
        assert groupings_during(lambda: keyreduce.gspmm(graph, "copy_lhs", "sum", x)) == 1
    assert [groupings_during(lambda: train_step(graph, edges)) for _ in range(2)] == [2, 0]
    mask = torch.arange(12) % 3 > 0
    assert groupings_during(lambda: train_step(graph.select_edges(mask), edges.selected(mask))) == 0


@pytest.mark.parametrize(("backward", "left"), [(True, 0), (False, 2)])
def test_prepare_builds_views_up_front(backward, left):
    edges = random_edges()
    graph = edges.graph()
    assert graph.prepare(backward) is graph
    assert (
        groupings_during(lambda: train_step(SparseGraph.from_tensors(graph.tensors()), edges))
        == left
    )


@pytest.mark.parametrize("id_type", [torch.int32, torch.int64], ids=str)
def test_csc_is_used_without_sorting(id_type):
    offsets, sources = ids(0, 2, 5, 7, 7, 7).to(id_type), ids(1, 0, 2, 2, 1, 0, 3).to(id_type)
    graph = SparseGraph((4, 5), src_ids=sources, cdst_ids=offsets)
    x = torch.arange(4.0)
    assert groupings_during(lambda: keyreduce.gspmm(graph, "copy_lhs", "sum", x)) == 0
    assert keyreduce.gspmm(graph, "copy_lhs", "sum", x).tolist() == [1, 5, 3, 0, 0]


def _from_a_matrix(offsets, others):
    matrix = torch.sparse_csr_tensor(offsets, others, torch.ones(3), (3, 3), check_invariants=True)
    return SparseGraph.from_torch_sparse(matrix)[0]


@pytest.mark.filterwarnings("ignore:Sparse CSR tensor support is in beta")
@pytest.mark.parametrize("id_type", [torch.int32, torch.int64], ids=str)
@pytest.mark.parametrize(
    "build",
    [
        lambda offsets, others: SparseGraph((3, 3), src_ids=others, cdst_ids=offsets),
        lambda offsets, others: SparseGraph((3, 3), dst_ids=others, csrc_ids=offsets).reverse(),
        _from_a_matrix,
    ],
    ids=["csc", "csr", "matrix"],
)
def test_compressed_ids_may_be_edited_before_the_backward_pass(build, id_type):
    offsets, others = ids(0, 1, 2, 3).to(id_type), ids(2, 0, 1).to(id_type)
    x, weights = torch.tensor([1.0, 10, 100]), torch.ones(3, requires_grad=True)
    graph = build(offsets, others)
    out = keyreduce.gspmm(graph, "mul", "sum", x, weights)
    # torch does not notice an edit through NumPy.
    others.numpy()[:], offsets.numpy()[1:] = 0, 3
    assert torch.autograd.grad(out, weights, torch.tensor([1.0, 2, 3]))[0].tolist() == [100, 2, 30]
    assert [part.tolist() for part in graph.coo()] == [[2, 0, 1], [0, 1, 2]]
    assert graph.csc()[0].dtype == id_type


def test_the_drop_in_keeps_its_ids_for_the_backward_pass():
    index, x = ids([0, 1, 2], [2, 0, 1]), torch.tensor([[1.0], [10], [100]])
    weights = torch.ones(3, requires_grad=True)
    out = keyreduce.generalized_rspmm(index, ids(0, 0, 0), weights, torch.ones(1, 1), x)
    index.numpy()[1] = 0
    assert torch.autograd.grad(out.sum(), weights)[0].tolist() == [100, 1, 10]


def test_coo_does_not_change_with_its_arguments():
    index = ids([0, 1], [1, 1])
    both = [SparseGraph.from_edge_index(index, 2), SparseGraph((2, 2), index[0], index[1])]
    index.zero_()
    assert [[part.tolist() for part in graph.coo()] for graph in both] == [[[0, 1], [1, 1]]] * 2


def test_num_types_follows_from_the_greatest_type():
    assert SparseGraph.from_edge_index(ids([0, 1], [1, 1]), 2, ids(4, 0)).num_types == 5
    untyped = SparseGraph.from_edge_index(ids([0], [1]), 2)
    assert (untyped.num_types, untyped.edge_type) == (None, None)
    assert repr(untyped) == "SparseGraph(size=(2, 2), num_edges=1, device=cpu)"


def _in_inference(graph, x):
    with torch.inference_mode():
        keyreduce.gspmm(graph, "copy_lhs", "sum", x)


def _in_transform(graph, x):
    torch.func.hessian(lambda x: keyreduce.gspmm(graph, "copy_lhs", "sum", x).square().sum())(x)


def _with_fake_tensors(graph, x):
    with torch._subclasses.FakeTensorMode(allow_non_fake_inputs=True) as mode:
        keyreduce.gspmm(graph, "copy_lhs", "sum", mode.from_tensor(x))


@pytest.mark.parametrize("first_use", [_in_inference, _in_transform, _with_fake_tensors])
def test_a_graph_still_trains_and_saves_after_its_first_use_in_a_mode(first_use):
    edges = random_edges()
    graph = edges.graph()
    first_use(graph, edges.features("u", 2))
    train_step(graph, edges)
    train_step(pickle.loads(pickle.dumps(graph)), edges)


@each_format
@pytest.mark.parametrize("prepared", [False, True])
def test_a_stored_graph_comes_back_whole(form, prepared, device):
    edges = random_edges().listed_as(form)
    graph = edges.graph(form)
    file = io.BytesIO()
    torch.save(
        keyreduce.Buffers((graph.prepare() if prepared else graph).tensors()).state_dict(), file
    )
    file.seek(0)
    holder = keyreduce.Buffers(random_edges(2, 2, 1).graph().tensors())
    holder.load_state_dict(torch.load(file, weights_only=True))
    for again in (SparseGraph.from_tensors(holder.to(device)()), copy.deepcopy(graph).to(device)):
        train_step(again, edges, device)
        check_formats(again, edges)


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc], ids=str)
def test_to_and_from_torch_sparse(layout, device):
    edges = random_edges(count=30)
    weights, x = edges.features("e", device=device), edges.features("u", 3, device=device)
    expected = graphs.gspmm(edges, "mul", "sum", x, weights)
    matrix = edges.graph(device=device).to_torch_sparse(weights.detach(), layout)
    assert matrix.layout == layout
    assert_close(matrix.to_dense() @ x, expected)
    graph, values = SparseGraph.from_torch_sparse(matrix)
    assert_close(keyreduce.gspmm(graph, "mul", "sum", x, values), expected)
    assert edges.graph().to_torch_sparse().to_dense().sum() == 30


TWO = ids(0, 1)
BAD_GRAPHS = [
    ({}, ValueError, ["(COO)", "(CSC)", "(CSR)", "got none"]),
    ({"src_ids": TWO}, ValueError, ["got src_ids"]),
    ({"cdst_ids": TWO, "dst_ids": TWO}, ValueError, ["got dst_ids and cdst_ids"]),
    ({"cdst_ids": TWO, "csrc_ids": TWO}, ValueError, ["got csrc_ids and cdst_ids"]),
    (
        {"src_ids": TWO, "dst_ids": TWO, "cdst_ids": TWO},
        ValueError,
        ["got src_ids and dst_ids and"],
    ),
    ({"src_ids": TWO, "dst_ids": ids(0)}, ValueError, ["dst_ids", "2 rows", "got 1"]),
    (
        {"src_ids": ids(*[0] * 7), "cdst_ids": ids(0, 2, 5, 7)},
        ValueError,
        ["cdst_ids", "6 offsets", "got 4"],
    ),
    ({"src_ids": TWO, "cdst_ids": ids(0, 2, 1, 2, 2, 2)}, ValueError, ["cdst_ids", "got 1"]),
    (
        {"src_ids": TWO, "cdst_ids": ids(0, 0, 0, 0, 0, 1)},
        ValueError,
        ["cdst_ids", "end at the 2 rows"],
    ),
    ({"dst_ids": TWO, "csrc_ids": ids(1, 1, 1, 2)}, ValueError, ["csrc_ids", "start at 0"]),
    ({"src_ids": ids(0, 3), "dst_ids": TWO}, IndexError, ["src_ids", "[0, 3)", "got 3"]),
    ({"src_ids": TWO, "dst_ids": ids(-1, 0).int()}, IndexError, ["dst_ids", "[0, 5)", "got -1"]),
    ({"src_ids": ids(INT64_MIN, 0), "dst_ids": TWO}, IndexError, ["src_ids", INT64_MIN]),
    ({"src_ids": TWO.float(), "dst_ids": TWO}, TypeError, ["src_ids", "int32, int64", "float32"]),
    ({"src_ids": [0, 1], "dst_ids": TWO}, TypeError, ["src_ids", "a tensor", "list"]),
    ({"src_ids": TWO[None], "dst_ids": TWO}, ValueError, ["src_ids", "one dimension"]),
    ({"src_ids": TWO, "dst_ids": TWO.to("meta")}, ValueError, ["dst_ids", "cpu", "meta"]),
    *(
        ({"src_ids": TWO, "dst_ids": TWO} | more, kind, fragments)
        for more, kind, fragments in [
            ({"edge_type": ids(0)}, ValueError, ["edge_type", "2 rows"]),
            (
                {"edge_type": ids(0, 2), "num_types": 2},
                IndexError,
                ["edge_type", "[0, 2)", "got 2"],
            ),
            ({"edge_type": ids(0, -1)}, IndexError, ["edge_type", "got -1"]),
            ({"edge_type": ids(0, INT64_MAX)}, ValueError, ["num_types", "2**48"]),
            ({"num_types": 2}, ValueError, ["num_types", "edge_type"]),
            ({"size": (3, -1)}, ValueError, ["size[1]", "negative"]),
            ({"size": 3}, TypeError, ["size", "tuple of 2 integers"]),
        ]
    ),
]


@pytest.mark.host_errors
@pytest.mark.parametrize(("arguments", "kind", "fragments"), BAD_GRAPHS)
def test_a_bad_graph_is_refused(arguments, kind, fragments):
    with raises(kind, "SparseGraph", *fragments):
        SparseGraph(**{"size": (3, 5)} | arguments)


def _bad_calls():
    graph, untyped = random_edges().graph(), SparseGraph((5, 4), TWO, TWO)
    x, r, w, v = (torch.ones(rows, 2) for rows in (5, 3, 12, 4))
    rspmm, gspmm, gsddmm = keyreduce.rspmm, keyreduce.gspmm, keyreduce.gsddmm
    return [
        (lambda: SparseGraph.from_edge_index(TWO, 2), ValueError, "edge_index", "[2, edges]"),
        (lambda: SparseGraph.from_torch_sparse(x), TypeError, "matrix", "torch.strided"),
        (lambda: graph.to_torch_sparse(x), ValueError, "values", "12 rows"),
        (lambda: graph.select_edges(TWO), TypeError, "mask", "bool", "int64"),
        (lambda: graph.select_edges(TWO.bool()), ValueError, "mask", "12 rows", "got 2"),
        (lambda: rspmm(TWO, r, x), TypeError, "rspmm: graph", "SparseGraph", "Tensor"),
        (lambda: rspmm(untyped, r, x), ValueError, "rspmm: graph", "edge_type"),
        (lambda: rspmm(graph, r, x, message="sub"), ValueError, "'mul', 'add', 'rotate'", "'sub'"),
        (lambda: rspmm(graph, r, x, op="var"), ValueError, "'sum', 'mean', 'min', 'max'", "'var'"),
        (lambda: rspmm(graph, r, v), ValueError, "rspmm: input", "5 rows", "got 4"),
        (lambda: rspmm(graph, r[:2], x), ValueError, "rspmm: relation", "3 rows", "got 2"),
        (lambda: rspmm(graph, r, x, w), ValueError, "edge_weight", "one number per edge"),
        (lambda: rspmm(graph, r, x, w[1:, 0]), ValueError, "edge_weight", "12 rows", "got 11"),
        (lambda: rspmm(graph, torch.ones(3, 3), x), ValueError, "relation", "[5, 2]", "[3, 3]"),
        (lambda: rspmm(graph, r[:, :1], x[:, :1], message="rotate"), ValueError, "even"),
        (lambda: rspmm(graph, r[:, :1], x, message="rotate"), ValueError, "same last dimension"),
        (lambda: rspmm(graph, r.double(), x), TypeError, "relation", "float32", "float64"),
        (lambda: rspmm(graph, r.long(), x.long()), TypeError, "input", "int64"),
        (lambda: rspmm(graph, r.to("meta"), x), ValueError, "relation", "cpu", "meta"),
        (lambda: gspmm(graph, "dot", "sum", x, w), ValueError, "gspmm: message", "'copy_rhs', got"),
        (lambda: gspmm(graph, "mul", "sum", x, None), TypeError, "gspmm: edge_data", "None"),
        (lambda: gspmm(graph, "copy_lhs", "sum", x[0, 0]), ValueError, "node_data", "scalar"),
        (lambda: gsddmm(graph, "add", x, x), ValueError, "gsddmm: rhs", "4 rows", "destinations"),
        (lambda: gsddmm(graph, "add", x, v, "w"), ValueError, "lhs_target", "'u', 'v', 'e'"),
        (lambda: gsddmm(graph, "dot", x, v[:, :1]), ValueError, "rhs", "last dimension 2"),
        (lambda: keyreduce.edge_softmax(graph, x), ValueError, "edge_softmax: scores", "12 rows"),
        (lambda: SparseGraph.from_tensors(graph.tensors()[:-1]), ValueError, "tensors", "got 28"),
        (lambda: SparseGraph.from_tensors(keyreduce.Plan(TWO, 0).tensors()), ValueError, "marker"),
        (
            lambda: SparseGraph.from_tensors([TWO.new_empty(0, 2, 9)]),
            ValueError,
            "version 9",
            "upgrade",
        ),
    ]


def test_bad_calls_are_refused():
    for call, kind, *fragments in _bad_calls():
        with raises(kind, *fragments):
            call()


@pytest.mark.host_errors
@each_format
@pytest.mark.parametrize("schedule", [(None, None), (8, 2)], ids=str)
def test_a_damaged_graph_gives_an_error_or_the_same_result(schedule, form):
    edges = random_edges().listed_as(form)
    inputs = [edges.features(*part) for part in (("type", 20), ("u", 20), "e")]

    def run(tensors):
        graph = SparseGraph.from_tensors(tensors)
        outputs = [
            keyreduce.rspmm(graph, *inputs, op="max"),
            keyreduce.gsddmm(graph, "mul", inputs[1], inputs[2], "u", "e"),
            keyreduce.edge_softmax(graph, inputs[2]),
        ]
        return [*outputs, *torch.autograd.grad(sum(y.square().sum() for y in outputs), inputs)]

    whole = edges.graph(form).with_schedule(*schedule).prepare().tensors()
    graphs.assert_damage_is_refused_or_harmless(run, whole)
