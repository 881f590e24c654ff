"""Seeded random shapes, strides, types and key patterns, against the naive loop."""

import random

import pytest
import torch
from support import reference
from support.assertions import assert_close
from support.entry_points import KEYED, each_operator, entry_point
from support.inputs import (
    KEY_PATTERNS,
    LAYOUTS,
    dense_index,
    map_block,
    random_index,
    random_values,
    with_gradients,
)

each_pattern = pytest.mark.parametrize("pattern", KEY_PATTERNS)


def around(*sizes):
    return sorted({size + step for size in sizes for step in (-1, 0, 1)})


def check_backward(operator, values, index):
    values = values.detach().requires_grad_()
    result = operator.grouped(values, index)
    upstream = random_values(*result.shape, dtype=result.dtype)
    widened = reference.widened(values.detach()).requires_grad_()
    (expected,) = torch.autograd.grad(operator.expected(widened, index), widened, upstream.double())
    assert_close(torch.autograd.grad(result, values, upstream.to(result))[0], expected)


@each_operator()
@each_pattern
def test_random_problems(operator, pattern, device):
    for trial in range(8):
        rng = random.Random(f"{operator} {pattern} {trial}")
        torch.manual_seed(rng.getrandbits(32))
        rows = rng.choice([1, 2, rng.randint(3, 20), rng.randint(21, 150)])
        shape = [rng.randint(1, 5) for _ in range(rng.randint(0, 2))]
        dtype = rng.choice(reference.value_types(operator.op))
        values = random_values(rows, *shape, dtype=dtype, device=device)

        def strided(tensor, rng=rng):
            return rng.choice(list(LAYOUTS.values()))(tensor)

        if operator.name in KEYED:
            names = [pattern, *rng.choices(list(KEY_PATTERNS), k=rng.randint(0, 3))]
            keys = torch.stack([KEY_PATTERNS[name](rows) for name in names], 1)
            keys = keys.to(device, rng.choice([torch.int32, torch.int64]))
            others = rng.sample(range(1, len(names)), rng.randrange(len(names)))
            columns = [0] if operator.name == "reduce" else [0, *others]
            rng.shuffle(columns)
            block = with_gradients(values, keys)
            if not dtype.is_floating_point and operator.op != "sum":
                block = block._replace(gradients=[], gradient_keys=[])
            operator.check_keyed(map_block(block, strided, strided), columns)
        index = (dense_index(KEY_PATTERNS[pattern](rows)) * rng.randint(1, 3)).to(device)
        operator.check_grouped(strided(values), strided(index))
        if dtype.is_floating_point:
            check_backward(operator, strided(values), index)


@each_operator(["by_index", "by_offsets"])
@pytest.mark.parametrize(
    "widths",
    [
        pytest.param(range(1, 36), id="narrow"),
        pytest.param(around(48, 64, 96, 128, 192, 256, 512), id="medium"),
        pytest.param([*around(1024, 2048, 4096), 7000], id="wide", marks=pytest.mark.large),
    ],
)
def test_widths_around_every_vector_boundary(operator, widths, device):
    index = random_index(23, 3, device)
    for dtype in reference.value_types(operator.op):
        for width in widths:
            values = random_values(23, width, dtype=dtype, device=device)
            operator.check_grouped(values, index)
            if dtype.is_floating_point:
                check_backward(operator, values, index)


@each_operator(["by_index", "by_offsets"])
@pytest.mark.parametrize("width", [1, 2, 5, pytest.param(33, marks=pytest.mark.large)])
def test_group_lengths_around_every_block_boundary(operator, width, device):
    counts = torch.tensor([*range(20), *around(32, 64, 128, 256, 512, 1024)])
    index = torch.repeat_interleave(counts)[torch.randperm(int(counts.sum()))].to(device)
    for dtype in reference.value_types(operator.op):
        operator.check_grouped(random_values(len(index), width, dtype=dtype, device=device), index)


@pytest.mark.large
@each_pattern
@pytest.mark.parametrize(
    ("operator", "rows"),
    [
        *((entry_point(name), 33_000) for name in ("by_key", "by_index")),
        *(
            pytest.param(entry_point(n), 150_000, marks=pytest.mark.slow)
            for n in ("by_key", "by_index")
        ),
        *(
            pytest.param(entry_point("by_key", op), 33_000, marks=pytest.mark.slow)
            for op in ("var", "max")
        ),
    ],
    ids=str,
)
def test_enough_rows_to_split_into_tasks(operator, pattern, rows, device):
    keys = KEY_PATTERNS[pattern](rows).to(device)
    values = random_values(rows, 3, device=device)
    if operator.name == "by_key":
        operator.check_keyed(reference.Block(values, keys, [], []), [0])
    else:
        operator.check_grouped(values, dense_index(keys))


@pytest.mark.slow
@pytest.mark.large
@each_operator(["by_key"], ["sum", "std"])
def test_several_full_range_columns_with_gradients(operator, device):
    rows = 35_000
    # Few values per column, so that rows agree in some columns and differ in others.
    keys = random_values(9, dtype=torch.int64)[torch.randint(9, (rows, 4))].to(device)
    block = with_gradients(random_values(rows, device=device), keys)
    operator.check_keyed(block, [3, 0, 2, 1])
