"""Logsumexp, prod, argmin, argmax, softmax and `reduce_many`, at the borders of their loops."""

import keyreduce
import pytest
import torch
from keyreduce import Plan
from support import reference
from support.allocations import allocations
from support.assertions import assert_all_close, assert_close, assert_same, raises
from support.derivatives import TRANSFORMS, check_two_orders, third_derivatives
from support.entry_points import entry_point, graph_of
from support.reference import FLOAT_TYPES, Block
from torch.autograd import grad

INF, NAN = torch.inf, torch.nan
STATISTICS = ["sum", "mean", "var", "std", "min", "max"]
# These are an empty group, a block of rows and its neighbours, and a group that is cut into pieces.
COUNTS = [3, 0, 1, 63, 64, 65, 0, 200, 2500, 2, 0]

each_log = pytest.mark.parametrize("log", [False, True])
each_order = pytest.mark.parametrize("presorted", [False, True], ids=["unsorted", "sorted"])
each_position = pytest.mark.parametrize("op", ["argmin", "argmax"])
# Every width takes another loop or tile. Only float32 takes the loops for narrow rows.
each_shape = pytest.mark.parametrize(
    ("width", "dtype"),
    [
        *((width, torch.float32) for width in (1, 2, 3, 4, 7, 19)),
        (1, torch.float64),
        (9, torch.float64),
        (2, torch.float16),
        (9, torch.bfloat16),
        pytest.param(261, torch.float32, marks=pytest.mark.slow),
    ],
    ids=str,
)


def uneven_index(presorted, device):
    index = torch.arange(len(COUNTS)).repeat_interleave(torch.tensor(COUNTS))
    return (index if presorted else index[torch.randperm(len(index))]).to(device)


def naive_softmax(x, index, log):
    x, index = reference.widened(x), index.cpu()
    rows = [(index == group).nonzero()[:, 0] for group in index.unique()]
    parts = torch.cat([x[some].log_softmax(0) for some in rows])[torch.cat(rows).argsort()]
    return parts if log else parts.exp()


def assert_close_with_gradient(results, expected, x, exact):
    """Compare the results, and their joint gradient. `exact` is `x` in float64."""
    assert {result.dtype for result in results} == {x.dtype}
    assert_all_close(results, expected)
    upstream = [torch.randn_like(result) for result in results]
    wanted = grad(expected, exact, [reference.widened(one) for one in upstream])[0]
    (got,) = grad(results, x, upstream)
    # A softmax takes its gradient from its rounded result.
    slack = (
        (4 if x.dtype.itemsize == 2 else 128) * torch.finfo(x.dtype).eps * wanted.abs().max().item()
    )
    torch.testing.assert_close(reference.widened(got), wanted, rtol=0, atol=slack)


def leaves(rows):
    return rows.requires_grad_(), reference.widened(rows.detach()).requires_grad_()


@each_shape
@each_order
@each_log
def test_softmax_matches_a_loop(width, dtype, presorted, log, device):
    index = uneven_index(presorted, device)
    x, exact = leaves((3 * torch.randn(len(index), width)).to(device, dtype))
    result = Plan.from_index(index, len(COUNTS)).softmax(x, log)
    expected = naive_softmax(exact, index, log)
    if dtype.itemsize > 2:
        torch.testing.assert_close(
            reference.widened(result), expected, rtol=40 * torch.finfo(dtype).eps, atol=1e-7 * log
        )
    assert_close_with_gradient([result], [expected], x, exact)


@each_shape
@each_order
@pytest.mark.parametrize("ops", [STATISTICS, ["logsumexp"], ["prod"]], ids=lambda ops: ops[0])
def test_reduce_many_matches_a_loop(width, dtype, presorted, ops, device):
    index = uneven_index(presorted, device)
    # Rounding makes ties. Factors near 1 keep a long product in range.
    rows = torch.randn(len(index), width).mul(4).round()
    x, exact = leaves((1 + rows / 256 if ops == ["prod"] else rows).to(device, dtype))
    results = Plan.from_index(index, len(COUNTS)).reduce_many(x, ops, empty=7)
    expected = [reference.by_index(exact, index, len(COUNTS), op, 7) for op in ops]
    assert_close_with_gradient(results, expected, x, exact)


@each_position
@each_order
@pytest.mark.parametrize("dtype", [*FLOAT_TYPES, torch.int32, torch.int64], ids=str)
def test_positions_are_the_first_winners(op, presorted, dtype, device):
    index = uneven_index(presorted, device)
    x = torch.randint(-500, 500, (len(index), 19)).to(device, dtype)
    for width in (1, 5, 19):
        result = keyreduce.by_index(x[:, :width], index, len(COUNTS), op, empty=5)
        assert_same(result, reference.by_index(x[:, :width], index, len(COUNTS), op, -1))


@pytest.mark.parametrize("name", ["by_key", "Plan", "Block", "by_index", "by_offsets"])
@pytest.mark.parametrize(
    ("values", "least", "greatest"),
    [
        ([1, 3, 3, 1], 0, 1),
        ([2, NAN, 9, NAN, -9], 1, 1),
        ([-INF, -INF], 0, 0),
        ([INF, INF], 0, 0),
        ([0.0, -0.0], 0, 0),
        ([2**62, 2**62 + 1, -(2**63), 2**63 - 1], 2, 3),
    ],
    ids=str,
)
def test_known_positions(name, values, least, greatest, device):
    dtype = torch.int64 if values[0] == 2**62 else torch.float32
    x = torch.tensor(values, dtype=dtype, device=device).requires_grad_(dtype.is_floating_point)
    for op, row in (("argmin", least), ("argmax", greatest)):
        assert_same(entry_point(name, op).grouped(x, [0] * len(x)), torch.tensor([row]))


@each_position
def test_positions_take_no_gradient_blocks_and_no_other_type(op):
    x, keys = torch.ones(2), torch.tensor([0, 0])
    with raises(ValueError, "gradients[0]", op):
        keyreduce.by_key(x, keys, 0, op, [x], [keys])
    with raises(TypeError, "dtype", op, "float32"):
        keyreduce.by_index(x, keys, 1, op, dtype=torch.float32)


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize(
    ("op", "values", "result", "weights"),
    [
        ("logsumexp", [-INF, -INF], -INF, [0, 0]),
        ("logsumexp", [-INF, 2], 2, [0, 1]),
        ("logsumexp", [1024, -1024], 1024, [1, 0]),
        ("logsumexp", [INF, 1], INF, [NAN, NAN]),
        ("logsumexp", [INF, NAN], NAN, [NAN, NAN]),
        ("prod", [2, 3, -4], -24, [-12, -8, 6]),
        ("prod", [2, 0, 4], 0, [0, 8, 0]),
        ("prod", [0, 3, 0], 0, [0, 0, 0]),
        ("prod", [0], 0, [1]),
    ],
    ids=str,
)
def test_known_results_and_weights(op, values, result, weights, dtype, device):
    x = torch.tensor(values, dtype=dtype, device=device, requires_grad=True)
    keys = torch.zeros(len(x), dtype=torch.int64, device=device)
    table = torch.arange(len(x), device=device)[:, None].repeat(1, 2)
    block = entry_point("by_key", op).keyed(Block(x, keys, [torch.ones_like(x)], [table]), [0])
    assert_same(block.values.detach(), x.new_tensor([result]))
    for got in (
        block.gradients[0],
        *grad(block.values, x, retain_graph=True),
        *grad(block.values, x, create_graph=True),
    ):
        assert_same(got.detach(), x.new_tensor(weights))


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_group_of_minus_infinity_stops_an_infinite_gradient(create_graph, device):
    x = torch.full((2,), -INF, device=device, requires_grad=True)
    loss = keyreduce.by_offsets(x, torch.tensor([0, 2]), "logsumexp").square()
    assert grad(loss, x, create_graph=create_graph)[0].tolist() == [0, 0]


@pytest.mark.parametrize(
    "values", [[0, 3, 2, 5], [0, 0, 2, 5], [0, 0, 0, 5], [0, 0, 0, 0]], ids=str
)
def test_four_derivatives_of_a_product_with_zeros(values, device):
    x = torch.tensor([*values, 7], dtype=torch.float64, device=device, requires_grad=True)
    ours = keyreduce.by_index(x, torch.tensor([1, 1, 1, 1, 0]), 2, "prod").sum()
    # The fifth power keeps every order a function of x.
    ours, naive = (one + x.pow(5).sum() for one in (ours, x[0] * x[1] * x[2] * x[3] + x[4]))
    for direction in torch.randn(4, 5, dtype=torch.float64, device=device):
        got, wanted = (grad(one, x, create_graph=True)[0] for one in (ours, naive))
        assert_close(got, wanted)
        ours, naive = got @ direction, wanted @ direction


def test_integer_products_are_int64_and_wrap_around(device):
    x = torch.tensor([2**30, -(2**30), 3, 2**30, 2**30, 16], dtype=torch.int32, device=device)
    result = keyreduce.by_offsets(x, torch.tensor([0, 3, 3, 6]), "prod", empty=1)
    assert_same(result, torch.tensor([-3 * 2**60, 1, 0]))


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize("width", [1, 9])
def test_known_softmaxes(dtype, width, device):
    rows = [-INF, -INF, -INF, 0, 1000, 1000, NAN, 1, INF, 1]
    x = torch.tensor(rows, dtype=dtype, device=device)[:, None].repeat(1, width)
    plan = Plan.from_offsets(torch.arange(0, 11, 2, device=device))
    expected = torch.tensor([0, 0, 0, 1, 0.5, 0.5, *[NAN] * 4]).double()[:, None].repeat(1, width)
    assert_same(plan.softmax(x), expected.to(dtype))
    assert_close(plan.softmax(x, log=True), expected.log())


@pytest.mark.parametrize("shift", [-100, -86, -23, -21, 66, 70, 80, 89])
def test_a_narrow_softmax_does_not_depend_on_a_shift(shift, device):
    """These lie on both sides of the limits within which the loops subtract no maximum."""
    x = torch.tensor([0, 1, -3, 2], device=device).float()
    result = Plan.from_offsets(torch.tensor([0, 1, 4])).softmax(
        x + x.new_tensor([0, 1, 1, 1]) * shift
    )
    expected = [1, *x[1:].double().softmax(0).tolist()]
    assert result.tolist() == pytest.approx(expected, rel=5e-7)


@pytest.mark.parametrize(("dtype", "least"), [(torch.float32, -87), (torch.float64, -708)], ids=str)
def test_the_exponential_is_accurate_over_its_whole_range(dtype, least, device):
    low = torch.linspace(least, 0, 3000, dtype=dtype, device=device)
    x = torch.stack([low, torch.zeros_like(low)], 1)
    plan, rtol = Plan.from_offsets(torch.arange(0, 6001, 2)), 4 * torch.finfo(dtype).eps
    got = plan.softmax(x.flatten()).view_as(x)
    torch.testing.assert_close(got.double(), x.double().softmax(1), rtol=rtol, atol=0)
    got = plan.reduce(x.flatten(), "logsumexp")[0]
    torch.testing.assert_close(got.double(), x.double().logsumexp(1), rtol=0, atol=rtol)


@pytest.mark.parametrize(
    ("values", "dtype", "variance"),
    [
        ([0.1] * 7, torch.float32, 0),
        ([0.1] * 7, torch.float64, 0),
        ([1e308] * 3, torch.float64, 0),
        ([1e9, 1e9 + 64, 1e9 + 128], torch.float32, 8192 / 3),
        ([1e15, 1e15 + 1, 1e15 + 0.125], torch.float64, 19 / 96),
        ([1, INF], torch.float32, NAN),
        ([INF, 1], torch.float64, NAN),
    ],
    ids=str,
)
def test_the_shared_variance_does_not_cancel(values, dtype, variance, device):
    x = torch.tensor(values, dtype=dtype, device=device)
    var, least = Plan.from_offsets(torch.tensor([0, len(x)])).reduce_many(x, ["var", "min"])
    assert var.item() == pytest.approx(variance, rel=4 * torch.finfo(dtype).eps, abs=0, nan_ok=True)
    assert least == x.min()


def test_reduce_many_takes_any_list_of_ops(device):
    index = torch.tensor([2, 0, 2, 2], device=device)
    plan, x = Plan.from_index(index, 4), torch.randn(4, 2, 3, device=device)
    assert plan.reduce_many(x, []) == []
    for values, ops in (
        (x, ("max", "argmax", "mean", "prod", "max")),
        (x.mul(9).int(), ["min", "sum", "max"]),
    ):
        results = plan.reduce_many(values, ops, empty=3)
        torch.testing.assert_close(results, [plan.reduce(values, op, empty=3)[0] for op in ops])
        assert len({result.data_ptr() for result in results}) == len(ops)


def test_an_unused_result_adds_no_nan_to_the_gradient(device):
    x = torch.tensor([1, INF], device=device, requires_grad=True)
    _, least = Plan.from_offsets(torch.tensor([0, 2])).reduce_many(x, ["std", "min"])
    assert grad(least, x)[0].tolist() == [1, 0]


PLAN = Plan.from_index(torch.tensor([0, 0]), 1)


@pytest.mark.parametrize(
    ("call", "kind", "fragments"),
    [
        (lambda: PLAN.reduce_many(torch.ones(2), "sum"), TypeError, ["ops", "list of strings"]),
        (lambda: PLAN.reduce_many(torch.ones(2), ["sum", "mux"]), ValueError, ["ops[1]", "'mux'"]),
        (lambda: PLAN.reduce_many(torch.ones(2), ["min,max"]), ValueError, ["'min,max'"]),
        (lambda: PLAN.reduce_many(torch.ones(3), ["sum"]), ValueError, ["values", "2 rows"]),
        (lambda: PLAN.reduce_many(torch.ones(2).int(), ["max"], 0.5), ValueError, ["empty"]),
        (lambda: PLAN.softmax(torch.ones(2).int()), TypeError, ["Plan.softmax", "int32"]),
        (lambda: PLAN.softmax(torch.ones(3)), ValueError, ["Plan.softmax", "2 rows"]),
        (lambda: PLAN.softmax(torch.ones(2), 1), TypeError, ["log", "bool"]),
    ],
)
def test_bad_arguments(call, kind, fragments):
    with raises(kind, *fragments):
        call()


@pytest.mark.host_errors
@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("bad", [-1, 6, 2**32])
def test_a_damaged_plan_is_an_error(width, bad):
    tensors = Plan.from_index(torch.tensor([1, 0, 1, 0, 1, 0]), 2).tensors()
    tensors[3][2] = tensors[4][2] = bad
    with raises(IndexError, "damaged", f"got {bad}"):
        Plan.from_tensors(tensors).softmax(torch.ones(6, width))


INDEX = torch.tensor([2, 0, 2, 0, 2])
DIFFERENTIABLE = {
    "softmax": (
        lambda plan, x: (plan.softmax(x), plan.softmax(x, log=True)),
        lambda x: (naive_softmax(x, INDEX, False), naive_softmax(x, INDEX, True)),
    ),
    "reduce_many": (
        lambda plan, x: tuple(plan.reduce_many(x, STATISTICS)),
        lambda x: tuple(reference.by_index(x, INDEX, 4, op) for op in STATISTICS),
    ),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_of_every_order_and_mode(name, device):
    plan, (call, naive) = Plan.from_index(INDEX.to(device), 4), DIFFERENTIABLE[name]
    inputs = (torch.randn(5, 2, dtype=torch.float64, device=device, requires_grad=True),)

    def ours(x):
        return call(plan, x)

    check_two_orders(ours, inputs)
    for transform in (third_derivatives, *TRANSFORMS):
        assert_all_close(transform(ours, inputs), transform(naive, inputs))


def test_a_softmax_lets_its_input_and_its_result_be_edited(device):
    leaf, exact = leaves(torch.randn(5, device=device))
    x = leaf.clone()
    result = Plan.from_index(INDEX.to(device), 4).softmax(x)
    x.zero_(), result.mul_(3)
    assert_close_with_gradient([result], [3 * naive_softmax(exact, INDEX, False)], leaf, exact)


@pytest.mark.large
@pytest.mark.parametrize("width", [1, 3, 20])
def test_bits_depend_neither_on_threads_nor_on_the_form_of_the_mapping(width):
    index = torch.cat([torch.zeros(30_000), torch.randint(500, (40_000,)).sort().values]).long()
    x, upstream = torch.randn(2, len(index), width).unbind()
    compact = Plan.from_index(index, 500)
    full = Plan.from_tensors([*compact.tensors()[:3], torch.arange(len(index)), index])
    runs, before = [], torch.get_num_threads()
    try:
        for plan, threads in ((compact, 1), (compact, 3), (full, 2)):
            torch.set_num_threads(threads)
            y = plan.softmax(x.requires_grad_())
            many = plan.reduce_many(x, [*STATISTICS, "logsumexp"])
            runs.append([y, *many, *grad([y, *many], x, [upstream, *many])])
    finally:
        torch.set_num_threads(before)
    assert_same(runs[1:], [runs[0]] * 2)
    assert_close(runs[0][0], naive_softmax(x, index, False))


@pytest.mark.large
@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("name", ["edge_softmax", "reduce_many", "std", "logsumexp"])
def test_only_results_have_the_size_of_the_input(name, width):
    index = torch.randint(100, (20_000,))
    plan, graph = Plan.from_index(index, 100), graph_of(index, 100).prepare()
    x = torch.randn(len(index), width, requires_grad=True)
    forward = {
        "edge_softmax": lambda: [keyreduce.edge_softmax(graph, x)],
        "reduce_many": lambda: plan.reduce_many(x, STATISTICS),
    }.get(name, lambda: plan.reduce_many(x, [name]))
    upstream = [torch.ones_like(result) for result in forward()]
    sizes = allocations(lambda: grad(forward(), x, upstream))
    assert sum(size >= x.nbytes for size in sizes) == (2 if name == "edge_softmax" else 1)
