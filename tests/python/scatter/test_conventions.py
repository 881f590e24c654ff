"""keyreduce.scatter on hard inputs and on bad ones. The right values are written out."""

from math import e, inf, log, nan

import pytest
import torch
from keyreduce import scatter
from support.allocations import largest_allocation
from support.assertions import assert_close, assert_same, raises
from support.scatter_calls import FUNCTIONS, STATISTICS

T = torch.tensor
# Narrow and wide rows take different routes.
each_width = pytest.mark.parametrize("width", [1, 12])


@pytest.fixture(autouse=True)
def _no_input_is_small(monkeypatch):
    """Let the few narrow rows of these tests take the route of many."""
    monkeypatch.setattr(scatter.composite, "_SMALL_INPUT", -1)


def rows_of(numbers, width, device="cpu"):
    return T(numbers, device=device)[:, None].repeat(1, width)


def call(name, src, index, indptr, **keywords):
    """Call a function along dimension 0, with whichever of the two it takes."""
    if name.startswith("scatter"):
        keywords["dim"] = 0
    result = getattr(scatter, name)(src, indptr if name.endswith("csr") else index, **keywords)
    return result[0] if isinstance(result, tuple) else result


@each_width
@pytest.mark.parametrize("family", ["scatter_{}", "segment_{}_coo", "segment_{}_csr"])
@pytest.mark.parametrize(("op", "sign"), [("max", 1), ("min", -1)])
def test_the_first_winner_or_nan_gets_the_whole_gradient(family, op, sign, width, device):
    src = (sign * rows_of([3, 3, 1, 1, nan, nan, 2, -inf], width, device)).requires_grad_()
    ids = T([0, 3, 3, 7, 8] if "csr" in family else [0, 0, 0, 2, 2, 2, 2, 3], device=device)
    dim = {"dim": 0} if family == "scatter_{}" else {}
    values, positions = getattr(scatter, family.format(op))(src, ids, **dim)
    assert_same(values, sign * rows_of([3, 0, nan, -inf], width))
    assert_same(positions, rows_of([0, 8, 4, 7], width))
    (gradient,) = torch.autograd.grad(values, src, rows_of([1, nan, 2, 3], width, device))
    assert_same(gradient, rows_of([1.0, 0, 0, 0, 2, 0, 0, 3], width))


@pytest.mark.large
@pytest.mark.parametrize("groups", [3, 100_000, 2_000_000], ids=["pieces", "whole", "mostly empty"])
@pytest.mark.parametrize("per_column", [False, True])
def test_positions_and_products_on_every_route(groups, per_column):
    src = torch.ones(50_000, 2)
    src[[30_001, 49_000], 0], src[[3, 40_000], 1], src[20_000, 1] = 2, nan, 5
    index = torch.full(src.shape if per_column else [len(src)], 2)
    values, positions = scatter.scatter_max(src, index, 0, dim_size=groups)
    assert_same(values[1:3], T([[0, 0], [2, nan]]))
    assert positions[1:3].tolist() == [[50_000] * 2, [30_001, 3]]
    assert_same(scatter.scatter_mul(src, index, 0, dim_size=groups)[1:3], T([[1, 1], [4, nan]]))


@each_width
def test_infinities_and_nan_in_the_exponentials(width, device):
    src = rows_of([-inf, -inf, 1000, 1000, -inf, inf, 1, nan, 1], width, device).requires_grad_()
    index = T([0, 0, 2, 2, 2, 3, 3, 4, 4], device=device)
    sums = scatter.scatter_logsumexp(src, index, 0)
    assert_close(sums, rows_of([-inf, 0, 1000 + log(2), inf, nan], width))
    shares = scatter.scatter_softmax(src, index, 0)
    assert_close(shares, rows_of([0, 0, 0.5, 0.5, 0, nan, nan, nan, nan], width))
    logs = scatter.scatter_log_softmax(src, index, 0)
    assert_close(logs, rows_of([-inf, -inf, -log(2), -log(2), -inf, nan, nan, nan, nan], width))
    (gradient,) = torch.autograd.grad(sums, src, torch.ones_like(sums))
    assert_close(gradient[:5], rows_of([0, 0, 0.5, 0.5, 0], width))


@each_width
def test_the_std_of_equal_rows_is_0_with_the_gradient_0(width, device):
    src = rows_of([0.1, 0.1, 0.1, 5], width, device).double().requires_grad_()
    result = scatter.scatter_std(src, T([0, 0, 0, 2], device=device), 0)
    assert_same(result, torch.zeros(3, width).double())
    assert_same(torch.autograd.grad(result.sum(), src)[0], torch.zeros(4, width).double())


@each_width
def test_the_gradient_of_a_product_with_zeros(width, device):
    src = rows_of([0.0, 2, 3, 0, 0, 4], width, device).requires_grad_()
    result = scatter.scatter_mul(src, T([0, 0, 0, 2, 2, 2], device=device), 0)
    assert_same(result, rows_of([0.0, 1, 0], width))
    assert_same(torch.autograd.grad(result.sum(), src)[0], rows_of([6.0, 0, 0, 0, 0, 0], width))


@pytest.mark.parametrize(
    ("name", "keywords", "rounded"),
    [
        ("scatter_mean", {}, -2),
        ("scatter", {"reduce": "mean"}, -2),
        ("segment_mean_coo", {}, -1),
        ("segment_coo", {"reduce": "mean", "out": torch.zeros(2, dtype=torch.int8)}, -1),
        ("segment_mean_csr", {}, -1),
        ("segment_csr", {"reduce": "mean"}, -1),
    ],
)
def test_a_mean_of_integers_is_rounded_as_in_torch_scatter(name, keywords, rounded):
    src = T([-1, -2, 100, 101], dtype=torch.int8)
    result = call(name, src, T([0, 0, 1, 1]), T([0, 2, 4]), **keywords)
    assert_same(result, T([rounded, 100], dtype=torch.int8))


@each_width
def test_an_empty_group_keeps_its_starting_value_in_a_logsumexp(width):
    start = rows_of([0, 5, -inf], width).requires_grad_()
    result = scatter.scatter_logsumexp(rows_of([1.0], width), T([0]), 0, out=start * 1)
    assert_close(result, rows_of([log(1 + e), 5, -inf], width))
    assert_close(torch.autograd.grad(result.sum(), start)[0], rows_of([1 / (1 + e), 1, 1], width))


def test_other_types():
    index = T([1, 0, 1], dtype=torch.int16)
    assert scatter.scatter_sum(T([True, False, True]), index).tolist() == [False, True]
    assert scatter.scatter_mean(T([1j, 2, 3]), index).tolist() == [2, 1.5 + 0.5j]
    assert scatter.gather_coo(T([1j, 2]), index).tolist() == [2, 1j, 2]
    assert_close(scatter.scatter_std(T([1, 5, 3]), index, unbiased=False), [0, 1])
    assert scatter.scatter_sum(T([1.0, 2]), T(1), dim_size=T(3)).tolist() == [0, 3, 0]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("trailing", [[], [0, 3], [12]], ids=str)
def test_no_rows_and_no_groups(name, trailing, device):
    src = torch.zeros(0, *trailing, device=device, requires_grad=True)
    nothing = torch.zeros(0, dtype=torch.int64, device=device)
    result = call(name, src, nothing, nothing)
    assert result.shape == src.shape
    assert torch.autograd.grad(result.sum(), src)[0].shape == src.shape


@each_width
@pytest.mark.parametrize("name", [n for n in FUNCTIONS if "softmax" not in n and "gather" not in n])
def test_groups_without_any_rows(name, width, device):
    ids = torch.zeros(3, dtype=torch.int64, device=device)
    size = {} if name.endswith("csr") else {"dim_size": 2}
    result = call(name, torch.zeros(0, width, device=device), ids[:0], ids, **size)
    assert_same(result, torch.full((2, width), float(name == "scatter_mul")))


@pytest.mark.parametrize("name", [n for n in FUNCTIONS if "softmax" not in n and "std" not in n])
def test_out_is_returned_and_has_a_gradient(name):
    index, indptr = T([0, 0, 2]), T([0, 2, 2, 3])

    def function(src, start):
        out = start * 1
        assert call(name, src, index, indptr, out=out) is out
        return out

    inputs = [torch.randn(3, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    assert torch.autograd.gradcheck(function, inputs)


@pytest.mark.parametrize("width", [2, 9])
@pytest.mark.parametrize("name", [n for n in FUNCTIONS if "add" not in n])
def test_first_and_second_derivatives(name, width):
    def function(src):
        return call(name, src, T([0, 0, 0, 2, 2]), T([0, 3, 3, 5, 5, 5]))

    src = torch.randn(5, width, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(function, src, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, src, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.large
def test_an_inner_dimension_is_not_copied_and_an_index_is_not_expanded():
    src = torch.ones(8, 1000, 40)[:, ::2]
    index = torch.randint(3, (500,))
    for given in index, scatter.utils.broadcast(index, src, 1), index.repeat(8, 1):
        assert largest_allocation(lambda i=given: scatter.scatter_sum(src, i, 1)) <= 8 * 3 * 40 * 4


def test_broadcast():
    other = torch.empty(2, 3, 4)
    assert_same(scatter.utils.broadcast(T([0, 1, 2]), other, -2)[1, :, 3], T([0, 1, 2]))
    assert_same(scatter.utils.broadcast(T([[0], [1]]), other, 2)[:, 2, 3], T([0, 1]))


@pytest.mark.host_errors
@each_width
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if not name.endswith("csr")])
def test_a_bad_index_is_named(name, width):
    src = torch.ones(3, width)
    size = {} if name == "gather_coo" else {"dim_size": 3}
    for bad in -1, 3:
        with raises(IndexError, f"scatter.{name}: index", f"[0, 3), got {bad} at position 1"):
            call(name, src, T([0, bad, 2]), None, **size)
    with raises(IndexError, f"scatter.{name}: index", "got -2 at position 0"):
        call(name, src, T([-2, -2, -2]), None)


@pytest.mark.host_errors
@pytest.mark.parametrize("name", [name for name in FUNCTIONS if name.endswith("csr")])
@pytest.mark.parametrize(
    ("indptr", "found"),
    [
        ([0, 2, 1, 3], "got 1 at position 2"),
        ([-1, 1, 2, 3], "got -1 at position 0"),
        ([0, 1, 2, 4], "got 4 at position 3"),
        ([[0, 1, 2, 3], [0, 2, 1, 3]], "got 1 at position 6"),
    ],
)
def test_a_bad_offset_is_named_and_out_is_kept(name, indptr, found):
    src, out = torch.ones(2, *T(indptr).shape[:-1], 3).unbind()
    with raises(ValueError, f"scatter.{name}: indptr", found):
        call(name, src * 2, None, T(indptr), out=out)
    assert (out == 1).all()


X, IDS = torch.ones(2, 3), T([0, 1, 1])


@pytest.mark.parametrize(
    ("kind", "fragment", "function", "arguments"),
    [
        (TypeError, "src must be a tensor, got list", "scatter_sum", ([1.0], IDS)),
        (TypeError, "index must be a tensor, got list", "segment_coo", (X, [0, 1])),
        (TypeError, "indptr must be a tensor, got list", "segment_csr", (X, [0, 2])),
        (TypeError, "index must hold integers", "scatter_sum", (X, IDS.float())),
        (TypeError, "index must be int32, int64", "scatter_sum", (X, IDS.bool())),
        (TypeError, "indptr must hold integers", "gather_csr", (X, IDS.float())),
        (TypeError, "dim must be an integer, got str", "scatter_max", (X, IDS, "max")),
        (TypeError, "out must be a tensor, got int", "scatter_mean", (X, IDS, 1, 2)),
        (TypeError, "out must be torch.float32", "scatter_sum", (X, IDS, 1, X.double())),
        (IndexError, "dim must lie in [-2, 2)", "scatter_sum", (X, IDS, 2)),
        (ValueError, "index must broadcast to the shape [2, 3]", "scatter_sum", (X, IDS, 0)),
        (ValueError, "index must broadcast", "scatter_sum", (X, IDS.expand(1, 2, 3))),
        (ValueError, "indptr must broadcast", "segment_csr", (X, IDS.expand(3, 3))),
        (ValueError, "out must have the shape [2, 3]", "scatter_sum", (X, IDS, 1, X[:1])),
        (ValueError, "out must have the shape [2, 3]", "segment_csr", (X, IDS, X[:1])),
        (ValueError, "dim_size must not be negative", "scatter_sum", (X, IDS, 1, None, -1)),
        (ValueError, "groups must fit in the", "scatter_sum", (X, IDS, 1, None, 2**45)),
        (ValueError, "one of 'sum', 'add', 'mul'", "scatter", (X, IDS, 1, None, None, "std")),
        (ValueError, "got 'mul'", "segment_csr", (X, IDS, None, "mul")),
        (ValueError, "each of the 1 segments", "gather_csr", (X, IDS[:2])),
        *((ValueError, "floating-point", name, (IDS, IDS)) for name in STATISTICS[1:]),
    ],
)
def test_a_bad_argument_is_named(kind, fragment, function, arguments):
    with raises(kind, f"keyreduce.scatter.{function}: ", fragment):
        getattr(scatter, function)(*arguments)
