"""The inputs on which other libraries get mean, var, std, min and max wrong."""

import keyreduce
import pytest
import torch
from support import reference
from support.allocations import largest_allocation
from support.assertions import assert_close, assert_same, raises
from support.entry_points import FIXED_SIZE, MULTI_COLUMN, TAKING_OP, each_operator, entry_point
from support.reference import FLOAT_TYPES, OPS, Block

INF, NAN = torch.inf, torch.nan
each_name = pytest.mark.parametrize("name", TAKING_OP)
each_keyed_name = pytest.mark.parametrize("name", MULTI_COLUMN)
each_float = pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)


def one_group(name, op, x):
    return entry_point(name, op).grouped(x, x.new_zeros(len(x), dtype=torch.int64))


def with_position_gradients(name, op, x, rows, position_gradients):
    """Reduce one group with stored gradients at these `rows`, and give its value and gradient."""
    keys, table = x.new_zeros(len(x), dtype=torch.int64), torch.tensor(rows, device=x.device)
    result = entry_point(name, op).keyed(
        Block(x, keys, [x.new_tensor(position_gradients)], [table]), [0]
    )
    return result.values.item(), result.gradients[0].item()


@each_keyed_name
@each_float
@pytest.mark.parametrize(
    ("op", "expected"),
    [("sum", 1), ("mean", 0.5), ("var", -1), ("std", -0.5), ("min", 1), ("max", 0)],
)
def test_a_missing_gradient_row_counts_as_zero(name, op, expected, dtype, device):
    x = torch.tensor([1, 3], dtype=dtype, device=device)
    assert with_position_gradients(name, op, x, [0], [1])[1] == expected


@each_name
@each_float
@pytest.mark.parametrize("op", ["var", "std"])
@pytest.mark.parametrize("rows", [1, 3, 1000])
def test_constant_rows_have_no_variance_and_no_derivative(name, op, rows, dtype, device):
    x = torch.full((rows,), 0.1, dtype=dtype, device=device, requires_grad=True)
    result = one_group(name, op, x)
    (first,) = torch.autograd.grad(result, x, create_graph=True)
    (second,) = torch.autograd.grad(first[0], x)
    assert (result.item(), first.abs().max().item()) == (0, 0)
    assert second.isfinite().all()
    if name in MULTI_COLUMN:
        assert with_position_gradients(name, op, x, [0], [5]) == (0, 0)


@each_name
@pytest.mark.parametrize(
    ("dtype", "base"), [(torch.float32, 1e9), (torch.float64, 2.0**58), (torch.bfloat16, 2.0**13)]
)
def test_variance_does_not_cancel(name, dtype, base, device):
    x = torch.tensor([base, base + 64, base + 128], dtype=dtype, device=device, requires_grad=True)
    assert_close(one_group(name, "var", x), [8192 / 3])
    # The mean of these two cannot be held in their type.
    assert_close(torch.autograd.grad(one_group(name, "var", x[:2]), x)[0], [-32, 32, 0])


@each_name
@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_std_where_float32_cannot_hold_the_squares(name, scale, device):
    x = torch.tensor([scale, 3 * scale], device=device, requires_grad=True)
    result = one_group(name, "std", x)
    assert (result.item(), torch.autograd.grad(result, x)[0].tolist()) == (scale, [-0.5, 0.5])


@each_name
@each_float
@pytest.mark.parametrize(("op", "expected"), [("max", [-1, -2]), ("min", [-3, -2])])
def test_all_negative(name, op, expected, dtype, device):
    x = torch.tensor([-1, -2, -3], dtype=dtype, device=device)
    assert entry_point(name, op).grouped(x, [0, 1, 0]).tolist() == expected


@pytest.mark.parametrize("name", FIXED_SIZE)
@each_float
@pytest.mark.parametrize(("op", "value"), [("min", INF), ("max", -INF)])
def test_an_infinity_is_not_an_empty_group(name, op, value, dtype, device):
    x = torch.tensor([value], dtype=dtype, device=device)
    assert entry_point(name, op).grouped(x, [0], 2, empty=7).tolist() == [value, 7]


@pytest.mark.parametrize("op", OPS)
@each_float
@pytest.mark.parametrize("width", [1, 5, 70])
def test_nan_propagates_from_any_row_and_stays_in_its_column(op, dtype, width, device):
    for row in (0, 1, 150, 299):
        x = torch.ones(300, width, dtype=dtype, device=device)
        x[row, -1] = NAN
        assert one_group("by_index", op, x).isnan()[0].tolist() == [False] * (width - 1) + [True]


@each_name
@each_float
@pytest.mark.parametrize(
    ("op", "values", "gradient"),
    [
        ("max", [3, 3, 1], [-0.5, -0.5, 0]),
        ("max", [0, -1], [-1, 0]),
        ("min", [0, 1, -0.0], [-0.5, 0, -0.5]),
        ("min", [INF, INF], [-0.5, -0.5]),
        ("max", [1, NAN, 2], [0, -1, 0]),
    ],
    ids=str,
)
def test_tied_extrema_share_the_derivative(name, op, values, gradient, dtype, device):
    x = torch.tensor(values, dtype=dtype, device=device, requires_grad=True)
    assert torch.autograd.grad(-one_group(name, op, x), x)[0].tolist() == gradient
    if name in MULTI_COLUMN:
        assert with_position_gradients(name, op, x, [0], [-1])[1] == gradient[0]


@each_keyed_name
def test_the_stored_gradient_of_a_row_below_the_max_does_not_count_even_if_infinite(name, device):
    x = torch.tensor([1.0, 5.0, 2.0], device=device)
    assert with_position_gradients(name, "max", x, [0, 1, 2], [INF, 3, NAN]) == (5, 3)


@pytest.mark.large
@each_keyed_name
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_precision_keeps_the_weights_of_a_long_group(name, dtype, device):
    rows = list(range(100_000))
    ones = torch.ones(len(rows), dtype=dtype, device=device)
    for op in ("mean", "max"):
        assert with_position_gradients(name, op, ones, rows, [1] * len(rows)) == (1, 1)
    signs = [1, -1] * (len(rows) // 2)
    assert with_position_gradients(name, "std", ones.new_tensor(signs), rows, signs) == (1, 1)
    assert with_position_gradients(name, "var", ones.new_tensor(signs), rows, signs) == (1, 2)


@each_name
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_integer_extremes_are_exact(name, dtype, device):
    limits = torch.iinfo(dtype)
    x = torch.tensor(
        [limits.min, limits.max, limits.max - 1, limits.min + 1], dtype=dtype, device=device
    )
    for op, rows in (("min", [0, 2, 3]), ("max", [0, 1, 3])):
        assert_same(entry_point(name, op).grouped(x, [0, 1, 1, 2]), x[rows])


@each_operator(TAKING_OP, ["mean", "var", "std"])
def test_integers_have_no_mean_or_variance(operator):
    with raises(TypeError, "values", "floating-point", operator.op, "int64"):
        operator.grouped(torch.tensor([1, 2]), [0, 0])


@each_operator(MULTI_COLUMN, ["min", "max"])
def test_integer_gradient_blocks_cannot_be_shared(operator):
    with raises(TypeError, "gradients[0]", "floating-point", operator.op):
        with_position_gradients(operator.name, operator.op, torch.tensor([1, 1]), [0], [1])


def test_empty_must_fit_the_type_that_max_keeps():
    x = torch.ones(1, dtype=torch.int32)
    assert keyreduce.by_index(x, x, 2, "sum", 2**31).tolist() == [2**31, 1]
    with raises(ValueError, "empty", "int32"):
        keyreduce.by_index(x, x, 2, "max", 2**31)


@each_keyed_name
def test_the_mean_of_everything(name, device):
    x = torch.tensor([1.0, 2.0, 3.0], device=device)
    block = Block(x, torch.arange(3, device=device), [], [])
    assert entry_point(name, "mean").keyed(block, []).values.tolist() == [2]


@each_keyed_name
def test_backward_of_mean_saves_no_values(name, device):
    leaves = [torch.ones(2, 3, device=device, requires_grad=True) for _ in range(2)]
    values, position_gradients = (leaf.clone() for leaf in leaves)
    keys = torch.tensor([0, 0], device=device)
    result = entry_point(name, "mean").keyed(Block(values, keys, [position_gradients], [keys]), [0])
    values.add_(1), position_gradients.add_(1)
    gradients = torch.autograd.grad(result.values.sum() + result.gradients[0].sum(), leaves)
    assert_same(gradients, [torch.full((2, 3), 0.5)] * 2)


@pytest.mark.large
@pytest.mark.parametrize("op", reference.OPS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_no_temporary_has_the_size_of_a_gradient_block(op, dtype):
    values, keys = torch.randn(50, 64).to(dtype), torch.arange(50) // 10
    position_gradients, rows = torch.randn(2000, 3, 64).to(dtype), torch.randint(50, (2000,))
    largest = largest_allocation(
        lambda: keyreduce.by_key(values, keys, 0, op, [position_gradients], [rows])
    )
    assert 0 < largest < position_gradients.nbytes / 10
