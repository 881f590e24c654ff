"""SOAP descriptors with position and strain gradients, against stored results."""

import numpy as np
import pytest
import torch
from support import reference
from support.assertions import assert_block_close
from support.entry_points import MULTI_COLUMN, REDUCE_ALIASES, call_reduce, each_operator
from support.reference import Block


def read_block(arrays, prefix, device):
    def read(name):
        return torch.from_numpy(arrays[prefix + name]).to(device)

    names = [name for name in ("positions_grad", "cell_grad") if name in arrays]
    return Block(
        read("values"),
        read("keys"),
        [read(name) for name in names],
        [read(f"{name}_keys") for name in names],
    )


def stored_reductions(data_dir, op, device):
    """Each block of each file, with kept columns and the result for them."""
    cases = []
    for path in sorted((data_dir / "blocks").glob("*.npz")):
        with np.load(path) as arrays:
            block = read_block(arrays, "", device)
            for kept in sorted({n.split(".")[1] for n in arrays if n.startswith(f"{op}.")}):
                columns = [int(column) for column in kept.split("_")[1:]]
                cases.append((block, columns, read_block(arrays, f"{op}.{kept}.", "cpu")))
    return cases


@each_operator(MULTI_COLUMN, ["sum", "mean", "var", "std"])
def test_every_stored_reduction_matches(operator, data_dir, device):
    cases = stored_reductions(data_dir, operator.op, device)
    assert cases
    for block, columns, expected in cases:
        result = operator.keyed(block, columns)
        if operator.op == "std":
            # Where atoms are nearly equal, the stored gradients have rounding errors of 4e-10.
            torch.testing.assert_close(result, expected, rtol=0, atol=1e-9, check_device=False)
            assert_block_close(result, reference.by_key(block, columns, "std"))
        else:
            assert_block_close(result, expected)


@pytest.mark.parametrize("alias", REDUCE_ALIASES)
def test_every_stored_sum_by_one_column_matches(alias, data_dir, device):
    cases = [case for case in stored_reductions(data_dir, "sum", device) if len(case[1]) == 1]
    assert cases
    for block, (column,), expected in cases:
        assert_block_close(call_reduce(REDUCE_ALIASES[alias], block, column), expected)
