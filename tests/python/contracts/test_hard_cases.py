"""The inputs that other libraries get wrong, on every operator that each can reach.

Another torch and a missing compiler are in packaging/test_import.py.
"""

import os

import keyreduce
import pytest
import torch
import torch.distributed as dist
from keyreduce import SparseGraph
from support.assertions import assert_close, assert_same, raises
from support.entry_points import each_entry_point, entry_point, graph_of
from support.graphs import edges_of
from support.inputs import INT64_MAX, INT64_MIN, LAYOUTS
from support.reference import FLOAT_TYPES, OPS, Block
from torch.autograd import grad

INF, NAN = torch.inf, torch.nan
# One column takes the scalar loops, and these many the vector ones and several tiles.
each_width = pytest.mark.parametrize("width", [1, 35])


@pytest.fixture(scope="module")
def start_one_rank():
    """A function that starts a process group of one rank, unless one with that back end runs."""

    def stop():
        if dist.is_initialized():
            dist.destroy_process_group()

    def start(backend):
        if not dist.is_initialized() or dist.get_backend() != backend:
            stop()
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)

    with pytest.MonkeyPatch.context() as patch:
        # The loopback interface also exists on a machine without a network.
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            patch.setenv(name, os.environ.get(name, "lo"))
        yield start
        stop()


@pytest.fixture(autouse=True)
def _process_group_for_the_distributed_route(request, start_one_rank):
    if "entry" in request.fixturenames and request.getfixturevalue("entry").name == "distributed":
        on_gpu = request.getfixturevalue("device").type == "cuda"
        if on_gpu and not dist.is_nccl_available():
            pytest.skip("needs a torch with NCCL")
        start_one_rank("nccl" if on_gpu else "gloo")


def is_keyed(entry):
    return entry.is_keyed


def takes_any_keys(entry):
    """metatensor has int32 keys only, and checks them itself."""
    return entry.is_keyed and entry.name != "metatensor"


def columns(numbers, device, width=1, dtype=torch.float32):
    return torch.tensor(numbers, dtype=dtype, device=device)[:, None].repeat(1, width)


def leaf(*given, **options):
    return columns(*given, **options).requires_grad_()


def assert_columns(actual, numbers):
    assert_same(actual.detach(), columns(numbers, "cpu", actual.shape[1], actual.dtype))


def one_group(x, gradient=None, rows=()):
    """A block with one key, and perhaps a gradient block for these `rows`."""
    keys = torch.zeros(len(x), 1, dtype=torch.int64, device=x.device)
    if gradient is None:
        return Block(x, keys, [], [])
    return Block(x, keys, [gradient], [keys.new_tensor(rows)[:, None]])


@each_entry_point("mean", "var", "std", where=is_keyed)
def test_sparse_gradient_rows(entry, device):
    block = one_group(columns([1, 3], device), columns([1], device), [0])
    expected = {"mean": 0.5, "var": -1, "std": -0.5}[entry.op]
    assert entry.keyed(block, [0]).gradients[0].item() == expected


@each_entry_point("sum")
@each_width
def test_second_derivative(entry, width, device):
    x = leaf([1, 2, 3], device, width)
    (first,) = grad(
        entry.grouped(x, [0, 0, 1]).square().sum() + x.square().sum(), x, create_graph=True
    )
    assert_columns(grad(first.sum(), x)[0], [6, 6, 4])


@each_entry_point("sum")
def test_backward_twice(entry, device):
    x = leaf([1, 2], device)
    total = entry.grouped(x, [0, 0]).sum()
    for _ in range(2):
        total.backward(retain_graph=True)
    assert_columns(x.grad, [2, 2])


# `reduce_many` saves its input for the other op.
@each_entry_point("sum", "mean", where=lambda entry: entry.name != "reduce_many")
def test_input_edited_after_the_sum(entry, device):
    start = leaf([1, 2], device)
    x = start.clone()
    total = entry.grouped(x, [0, 0]).sum()
    x.add_(1)
    assert_columns(grad(total, start)[0], [1 if entry.op == "sum" else 0.5] * 2)


@each_entry_point("var", "std")
@pytest.mark.parametrize("rows", [1, 3])
def test_zero_variance(entry, rows, device):
    x = leaf([0.1] * rows, device)
    result = entry.grouped(x, [0] * rows)
    assert result.item() == 0
    assert_columns(grad(result, x)[0], [0] * rows)
    if entry.is_keyed:
        assert entry.keyed(one_group(x, columns([5], device), [0]), [0]).gradients[0] == 0


@each_entry_point("var")
def test_cancellation(entry, device):
    assert_close(
        entry.grouped(columns([1e9, 1e9 + 64, 1e9 + 128], device), [0, 0, 0]), [[8192 / 3]]
    )


def total_of(entry, count, value, dtype, device):
    x = torch.full((count, 1), value, dtype=dtype, device=device)
    return entry.grouped(x, torch.zeros(count, dtype=torch.int32, device=device)).item()


@pytest.mark.large
@each_entry_point("sum", quick=["by_key", "gspmm_mul"])
def test_long_float32_sums(entry, device):
    assert total_of(entry, 20_000_000, 1, torch.float32, device) == 2e7
    tenths = total_of(entry, 20_000_000, 0.1, torch.float32, device)
    assert tenths == pytest.approx(2e6, rel=1e-5)


@pytest.mark.large
@each_entry_point("sum", "mean")
def test_long_16_bit_sums(entry, device):
    dtype, expected = (torch.bfloat16, 99_840) if entry.op == "sum" else (torch.float16, 1)
    assert total_of(entry, 100_000, 1, dtype, device) == expected


@pytest.mark.large
@pytest.mark.parametrize(
    ("count", "value", "dtype", "total"),
    [
        pytest.param(20_000_000, 1, torch.float32, 2e7, marks=pytest.mark.slow),
        (20_000_000, 0.1, torch.float32, 2e6),
        (100_000, 1, torch.bfloat16, 99_840),
    ],
    ids=str,
)
def test_long_sums_in_a_dot_and_a_softmax(count, value, dtype, total, device):
    row = torch.full((1, count), value, dtype=dtype, device=device)
    one_edge = edges_of((1, 1), [0], [0]).graph(device=device)
    dot = keyreduce.gsddmm(one_edge, "dot", row, torch.ones_like(row))
    assert dot.item() == pytest.approx(total, rel=1e-5)
    star = graph_of(torch.zeros(count, dtype=torch.int32, device=device), 1)
    share = keyreduce.edge_softmax(star, row[0])[-1].item()
    assert share == pytest.approx(1 / count, rel=max(torch.finfo(dtype).eps, 1e-5))


@each_entry_point("max")
@each_width
def test_all_negative(entry, width, device):
    assert_columns(entry.grouped(columns([-1, -2, -3], device, width), [0, 1, 0]), [-1, -2])


@each_entry_point("min", "max")
@each_width
def test_infinity(entry, width, device):
    sign = 1 if entry.op == "min" else -1
    result = entry.grouped(columns([sign * INF], device, width), [0], 2)
    empty = sign * torch.finfo().max if entry.name == "generalized_rspmm" else 0
    assert_columns(result, [sign * INF] if entry.is_keyed else [sign * INF, empty])


@each_entry_point(*OPS)
@each_width
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_nan(entry, width, dtype, device):
    x = columns([1, NAN, 2, 0], device, width, dtype)
    assert_columns(entry.grouped(x, [0, 0, 0, 1]), [NAN, 0])


@each_entry_point("max")
@each_width
def test_ties(entry, width, device):
    share = 1 if entry.name == "generalized_rspmm" else 0.5
    x = leaf([3, 3, 1], device, width)
    assert_columns(grad(-entry.grouped(x, [0, 0, 0]).sum(), x)[0], [-share, -share, 0])
    x = leaf([0, -1], device, width)
    assert_columns(grad(entry.grouped(x, [0, 0]).sum(), x)[0], [1, 0])


@each_entry_point("sum", where=takes_any_keys)
def test_large_keys(entry, device):
    keys = torch.tensor([0, 2**32, -5, INT64_MIN, INT64_MAX], device=device)[:, None]
    result = entry.keyed(Block(columns([1, 2, 3, 4, 5], device), keys, [], []), [0])
    assert result.keys.flatten().tolist() == [INT64_MIN, -5, 0, 2**32, INT64_MAX]
    assert_columns(result.values, [4, 3, 1, 2, 5])


@each_entry_point(*OPS)
@pytest.mark.parametrize(("rows", "width"), [(0, 3), (2, 0), (0, 0)])
def test_empty_inputs(entry, rows, width, device):
    x = torch.ones(rows, width, device=device, requires_grad=True)
    result = entry.grouped(x, torch.zeros(rows, dtype=torch.int64, device=device), 2)
    assert result.shape == (min(rows, 1) if entry.is_keyed else 2, width)
    assert not result.any() or (entry.name == "generalized_rspmm" and entry.op != "sum")
    assert grad(result.sum(), x)[0].shape == x.shape


@each_entry_point(*OPS, where=is_keyed)
def test_a_gradient_block_without_rows(entry, device):
    gradient = leaf([], device, 2)
    (result,) = entry.keyed(one_group(columns([1, 3], device, 2), gradient), [0]).gradients
    assert result.shape == grad(result.sum(), gradient)[0].shape == (0, 2)


@pytest.mark.parametrize(("edges", "width"), [(0, 3), (2, 0)])
def test_empty_inputs_per_edge(edges, width, device):
    graph = edges_of((2, 2), [0, 1][:edges], [1, 1][:edges]).graph(device=device)
    x = torch.ones(2, width, device=device, requires_grad=True)
    for result, shape in (
        (keyreduce.gsddmm(graph, "dot", x, x), (edges, 1)),
        (keyreduce.gsddmm(graph, "div", x, x), (edges, width)),
        (keyreduce.edge_softmax(graph, x[:edges]), (edges, width)),
    ):
        assert_same(result.detach(), torch.zeros(shape))
        assert_same(grad(result.sum(), x)[0], torch.zeros(2, width))


@each_entry_point("sum", "mean", where=lambda entry: entry.is_keyed and entry.name != "reduce")
def test_no_column_kept(entry, device):
    x, keys = columns([1, 2, 3], device), torch.arange(3, device=device)[:, None]
    assert_columns(entry.keyed(Block(x, keys, [], []), []).values, [6 if entry.op == "sum" else 2])
    assert entry.keyed(Block(x[:0], keys[:0], [], []), []).values.shape == (0, 1)


STRIDES = {
    "transposed": LAYOUTS["transposed"],
    "sliced": LAYOUTS["element_strided"],
    "expanded": lambda tensor: tensor[:1].expand_as(tensor),
}


def assert_strides_do_not_matter(function, x, index, arrange):
    def run(settle):
        given = settle(arrange(x)).detach().requires_grad_()
        result = function(given, settle(arrange(index)))
        upstream = torch.arange(result.numel()).to(result).view(result.shape)
        return result, grad(result, given, settle(arrange(upstream)))[0]

    assert_same(run(lambda tensor: tensor), run(torch.Tensor.contiguous))


@each_entry_point("sum", "std", "max")
@pytest.mark.parametrize("layout", STRIDES)
def test_strides(entry, layout, device):
    x, index = torch.randn(6, 3, device=device), torch.tensor([2, 0, 1, 1, 0, 2], device=device)
    assert_strides_do_not_matter(entry.grouped, x, index, STRIDES[layout])


@pytest.mark.parametrize("layout", STRIDES)
def test_strides_per_edge(layout, device):
    def attention(x, index):
        graph = graph_of(index, 6)
        return keyreduce.edge_softmax(graph, x) * keyreduce.gsddmm(graph, "dot", x, x)

    x, index = torch.randn(6, 3, device=device), torch.tensor([2, 0, 1, 1, 0, 2], device=device)
    assert_strides_do_not_matter(attention, x, index, STRIDES[layout])


@each_entry_point("sum", where=lambda entry: not entry.is_keyed)
@each_width
def test_last_node(entry, width, device):
    assert_columns(entry.grouped(columns([1, 2, 3], device, width), [2, 2, 2]), [0, 0, 6])


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize(
    ("scores", "expected"),
    [([-INF, 0], [0, 1]), ([1000, 1000], [0.5, 0.5]), ([-INF, -INF], [0, 0]), ([-1000], [1])],
    ids=str,
)
def test_masked_softmax(scores, expected, dtype, device):
    graph = edges_of((1, 2), [0] * len(scores), [1] * len(scores)).graph(device=device)
    x = leaf(scores, device, dtype=dtype)
    result = keyreduce.edge_softmax(graph, x)
    assert_columns(result, expected)
    assert_columns(grad(result.sum(), x)[0], [0] * len(scores))


@each_entry_point("sum", where=takes_any_keys)
@pytest.mark.parametrize(
    ("rows", "kind", "fragments"),
    [([-1], IndexError, ["[0, 2)", "-1"]), ([2], IndexError, ["[0, 2)"]), ([0, 1], ValueError, [])],
    ids=str,
)
def test_bad_gradient_keys(entry, rows, kind, fragments, device):
    with pytest.raises(
        kind, match=r"positions_grad|gradient_keys\[0\]|gradients|Gradient"
    ) as caught:
        entry.keyed(one_group(columns([1, 3], device), columns([1], device), rows), [0])
    assert all(fragment in str(caught.value) for fragment in fragments)


@each_entry_point("sum", where=lambda entry: entry.name in ("by_key", "Plan", "distributed"))
def test_a_gradient_without_its_keys(entry, device):
    x = columns([1, 3], device)
    with raises(ValueError, "gradient", "1", "0"):
        entry.keyed(one_group(x)._replace(gradients=[x]), [0])


@pytest.mark.host_errors
@pytest.mark.parametrize("name", ["offsets", "csrc_ids", "cdst_ids"])
@pytest.mark.parametrize(
    ("rows", "offsets"), [(10, [0]), (8, [0, 3, 7]), (8, [0, 5, 3, 8]), (8, [0, 9, 8]), (8, [0, 9])]
)
def test_bad_offsets(name, rows, offsets):
    given, ids, groups = torch.tensor(offsets), torch.zeros(rows).long(), len(offsets) - 1
    call = {
        "offsets": lambda: keyreduce.by_offsets(torch.ones(rows), given),
        "csrc_ids": lambda: SparseGraph((groups, 1), csrc_ids=given, dst_ids=ids),
        "cdst_ids": lambda: SparseGraph((1, groups), cdst_ids=given, src_ids=ids),
    }[name]
    with raises(ValueError, name, f"the {rows} rows"):
        call()


GOOD, ENDS, X = torch.tensor([0, 2]), torch.tensor([0, 1, 1, 2]), torch.ones(3)


def drop_in(rows, others, types, **words):
    return keyreduce.generalized_rspmm(torch.stack([rows, others]), types, X[:2], X, X, **words)


TAKING_IDS = [
    ("index", lambda ids: keyreduce.by_index(X[:2], ids, 3)),
    ("src_ids", lambda ids: SparseGraph((3, 3), ids, GOOD)),
    ("dst_ids", lambda ids: SparseGraph((3, 3), GOOD, ids)),
    ("src_ids", lambda ids: SparseGraph((3, 3), src_ids=ids, cdst_ids=ENDS)),
    ("dst_ids", lambda ids: SparseGraph((3, 3), dst_ids=ids, csrc_ids=ENDS)),
    ("edge_type", lambda ids: SparseGraph((3, 3), GOOD, GOOD, edge_type=ids, num_types=3)),
    ("edge_index[0]", lambda ids: SparseGraph.from_edge_index(torch.stack([ids, GOOD]), 3)),
    ("edge_index[1]", lambda ids: SparseGraph.from_edge_index(torch.stack([GOOD, ids]), 3)),
    ("edge_index[0]", lambda ids: drop_in(ids, GOOD, GOOD)),
    ("edge_index[1]", lambda ids: drop_in(GOOD, ids, GOOD)),
    ("edge_type", lambda ids: drop_in(GOOD, GOOD, ids)),
]


@pytest.mark.host_errors
@pytest.mark.parametrize(("name", "call"), TAKING_IDS)
@pytest.mark.parametrize("bad", [-1, 3, 2**32, INT64_MIN])
def test_bad_ids(name, call, bad):
    with raises(IndexError, name, "[0, 3)", f"got {bad}"):
        call(torch.tensor([0, bad]))


@pytest.mark.parametrize("call", [call for _, call in TAKING_IDS])
def test_float_ids(call):
    with raises(TypeError, "int32, int64", "float32"):
        call(GOOD.float())


@each_entry_point("sum", where=takes_any_keys)
def test_float_keys(entry, device):
    with raises(TypeError, "keys", "int32, int64", "float32"):
        entry.grouped(columns([1], device), torch.tensor([0.0], device=device))


@each_entry_point("max")
def test_a_mistyped_op(entry, device):
    with raises(ValueError, f"'{entry.op}'", "got 'mux'"):
        entry_point(entry.name, "mux").grouped(columns([1], device), [0])


@pytest.mark.parametrize(
    ("accepted", "call"),
    [
        ("'rotate'", lambda: keyreduce.rspmm(graph_of(GOOD, 3), X, X[:2], message="typo")),
        ("'copy_lhs'", lambda: keyreduce.gspmm(graph_of(GOOD, 3), "typo", "sum", X[:2], X[:2])),
        ("'dot'", lambda: keyreduce.gsddmm(graph_of(GOOD, 3), "typo", X[:2], X)),
        ("'e'", lambda: keyreduce.gsddmm(graph_of(GOOD, 3), "add", X[:2], X, "typo")),
        ("'mul'", lambda: drop_in(GOOD, GOOD, GOOD, mul="typo")),
        ("'system'", lambda: keyreduce.Block(X[:2], GOOD, ["system"]).reduce_by("typo")),
    ],
)
def test_a_mistyped_message_or_name(accepted, call):
    with raises(ValueError, accepted, "'typo'"):
        call()
