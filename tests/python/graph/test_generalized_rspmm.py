"""The drop-in for ULTRA and NBFNet, against what their own kernel returned."""

import keyreduce
import numpy as np
import pytest
import torch
from support.assertions import assert_all_close, raises
from support.reference import FLOAT_TYPES


@pytest.mark.parametrize("name", ["umls", "umls_ties"])
@pytest.mark.parametrize("sum", ["add", "min", "max"])
@pytest.mark.parametrize("mul", ["mul", "add"])
def test_stored_results_and_gradients_match(name, sum, mul, data_dir, device):
    with np.load(data_dir / "graphs" / f"rspmm_golden_{name}.npz") as file:
        arrays = {key: torch.from_numpy(file[key]).to(device) for key in file}
    inputs = [arrays[key].requires_grad_() for key in ("edge_weight", "relation", "input")]
    result = keyreduce.generalized_rspmm(
        arrays["edge_index"], arrays["edge_type"], *inputs, sum, mul
    )
    gradients = torch.autograd.grad(result, inputs, arrays["output_grad"])
    parts = ("output", "weight_grad", "relation_grad", "input_grad")
    expected = [arrays[f"{sum}_{mul}.{part}"] for part in parts]
    filled = expected[0].abs() == torch.finfo(torch.float64).max
    assert torch.equal(result[filled], expected[0][filled])
    assert_all_close([result[~filled], *gradients], [expected[0][~filled], *expected[1:]])


def two_tied_edges(device, dtype=torch.float64):
    """From rows 1 and 2 into row 0."""
    ids = [torch.tensor(part, device=device) for part in ([[0, 0], [2, 1]], [0, 0])]
    floats = [
        torch.tensor(part, dtype=dtype, device=device, requires_grad=True)
        for part in ([1, 1], [[2]], [[9], [3], [3]])
    ]
    return [*ids, *floats]


@pytest.mark.parametrize("dtype", FLOAT_TYPES, ids=str)
@pytest.mark.parametrize(("sum", "sign"), [("min", 1), ("max", -1)])
def test_empty_rows_hold_the_extreme_and_ties_each_get_the_full_gradient(sum, sign, dtype, device):
    arguments = two_tied_edges(device, dtype)
    result = keyreduce.generalized_rspmm(*arguments, sum=sum)
    assert result.flatten().tolist() == [6, *[sign * torch.finfo(dtype).max] * 2]
    gradients = torch.autograd.grad(result, arguments[2:], torch.ones_like(result))
    assert [part.flatten().tolist() for part in gradients] == [[6, 6], [6], [0, 2, 2]]


@pytest.mark.parametrize("mul", ["mul", "add"])
def test_second_derivatives_match_finite_differences(mul, device):
    index, types, *inputs = two_tied_edges(device)
    assert torch.autograd.gradgradcheck(
        lambda *xs: keyreduce.generalized_rspmm(index, types, *xs, mul=mul), inputs
    )


@pytest.mark.host_errors
def test_bad_arguments_are_named():
    index, types, weight, relation, x = two_tied_edges("cpu")
    with raises(ValueError, "generalized_rspmm: sum", "'add', 'min', 'max'", "got 'mean'"):
        keyreduce.generalized_rspmm(index, types, weight, relation, x, sum="mean")
    with raises(ValueError, "generalized_rspmm: mul", "'mul', 'add'", "got 'rotate'"):
        keyreduce.generalized_rspmm(index, types, weight, relation, x, mul="rotate")
    with raises(IndexError, "generalized_rspmm: edge_index[1]", "[0, 3)", "got 3"):
        keyreduce.generalized_rspmm(index + 1, types, weight, relation, x)
    with raises(IndexError, "generalized_rspmm: edge_type", "[0, 1)", "got 1"):
        keyreduce.generalized_rspmm(index, types + 1, weight, relation, x)
