"""Every error has its type, and names the operator, the argument, what came and what should."""

import keyreduce
import numpy as np
import pytest
import torch
from support.assertions import raises
from support.entry_points import (
    KEYED,
    MULTI_COLUMN,
    REDUCE_ALIASES,
    TAKING_OP,
    each_op,
    each_operator,
    entry_point,
)
from support.inputs import INT64_MAX, INT64_MIN, random_block
from support.reference import OPS

each_gradient = pytest.mark.parametrize("which", [0, 1])


def gradient_name(operator, which):
    return ("positions_grad", "cell_grad")[which] if operator.name == "reduce" else f"s[{which}]"


@pytest.mark.host_errors
@each_operator(KEYED)
@each_gradient
@pytest.mark.parametrize("row", [-1, 12, 2**32, INT64_MIN])
def test_gradient_row_index_out_of_range(operator, which, row):
    block = random_block(12, key_type=torch.int64)
    block.gradient_keys[which][5, 0] = row
    with raises(IndexError, operator.name, gradient_name(operator, which), f"got {row}", "[0, 12)"):
        operator.keyed(block, [0])


@pytest.mark.host_errors
@each_operator(KEYED)
def test_gradient_rows_of_values_without_rows(operator):
    block = random_block()
    with raises(IndexError, operator.name, gradient_name(operator, 0), "[0, 0)"):
        operator.keyed(block._replace(values=block.values[:0], keys=block.keys[:0]), [0])


@pytest.mark.parametrize("alias", REDUCE_ALIASES)
@pytest.mark.parametrize("name", ["positions_grad", "cell_grad"])
@pytest.mark.parametrize("suffix", ["", "_keys"])
def test_reduce_with_half_of_a_gradient(alias, name, suffix, device):
    block = random_block(device=device)
    half = block.gradient_keys[1] if suffix else block.gradients[1]
    with raises(ValueError, "reduce", f"{name}_keys", f"only {name}{suffix}"):
        REDUCE_ALIASES[alias](block.values, block.keys, 0, **{name + suffix: half})


@each_operator(MULTI_COLUMN)
@pytest.mark.parametrize(("blocks", "tables"), [(2, 0), (2, 1), (1, 2)])
def test_gradients_and_key_tables_differ_in_number(operator, blocks, tables, device):
    block = random_block(device=device)
    del block.gradients[blocks:], block.gradient_keys[tables:]
    with raises(ValueError, operator.name, "gradients", blocks, tables):
        operator.keyed(block, [0])


@each_operator(KEYED)
@each_gradient
def test_gradient_and_its_keys_differ_in_rows(operator, which, device):
    block = random_block(device=device)
    rows = len(block.gradients[which])
    block.gradients[which] = block.gradients[which][:7]
    with raises(ValueError, operator.name, gradient_name(operator, which), rows, 7):
        operator.keyed(block, [0])


@each_operator(KEYED)
@pytest.mark.parametrize("shape", [[18, 3, 4, 2], [18, 3, 8], [18, 4], [2, 4]], ids=str)
def test_gradient_does_not_end_in_the_shape_of_a_value_row(operator, shape, device):
    block = random_block(12, (2, 4), device=device)
    block.gradients[0] = block.values.new_ones(shape)
    block.gradient_keys[0] = block.gradient_keys[0][: shape[0]]
    with raises(ValueError, operator.name, gradient_name(operator, 0), shape, [2, 4]):
        operator.keyed(block, [0])


@each_operator(KEYED)
@pytest.mark.parametrize(
    ("edit", "kind", "fragment"),
    [
        (lambda t: t[:, :0], ValueError, "without columns"),
        (torch.Tensor.float, TypeError, "float32"),
    ],
    ids=["no_columns", "float"],
)
def test_malformed_gradient_key_table(operator, edit, kind, fragment, device):
    block = random_block(device=device)
    block.gradient_keys[1] = edit(block.gradient_keys[1])
    with raises(kind, operator.name, gradient_name(operator, 1), fragment):
        operator.keyed(block, [0])


@pytest.mark.host_errors
@each_op
@pytest.mark.parametrize("width", [2, 0])
@pytest.mark.parametrize(
    ("rows", "offsets", "culprit"),
    [
        (10, [0], 0),
        (8, [0, 3, 7], 7),
        (8, [0, 5, 3, 8], 3),
        (8, [0, 3, 9], 9),
        (8, [1, 3, 8], 1),
        (8, [-1, 3, 8], -1),
        (8, [0, INT64_MIN, 8], INT64_MIN),
        (8, [0, 3, 2**32 + 8], 2**32 + 8),
        (0, [0, 1], 1),
    ],
    ids=str,
)
def test_bad_offsets_fail_in_the_forward_pass(op, width, rows, offsets, culprit):
    with raises(ValueError, "by_offsets", ": offsets", f"{rows} rows", f"got {culprit}"):
        keyreduce.by_offsets(torch.ones(rows, width), torch.tensor(offsets), op)


@each_op
def test_offsets_without_elements(op, device):
    nothing = torch.ones(0, device=device)
    with raises(ValueError, "by_offsets", ": offsets", "empty"):
        keyreduce.by_offsets(nothing, nothing.long(), op)


@pytest.mark.host_errors
@each_op
@pytest.mark.parametrize("width", [2, 0])
@pytest.mark.parametrize("bad", [-1, 5, 2**32 + 1, INT64_MIN, INT64_MAX])
@pytest.mark.parametrize("position", [0, 2, 4])
def test_index_out_of_range(op, width, bad, position):
    index = torch.arange(5)
    index[position] = bad
    with raises(IndexError, "by_index", ": index", f"got {bad}", "[0, 5)"):
        keyreduce.by_index(torch.ones(5, width), index, 5, op)


@pytest.mark.host_errors
@pytest.mark.large
@each_op
@pytest.mark.parametrize("groups", [0, 3, 1_000_000])
def test_one_bad_index_among_many(op, groups):
    index = torch.randint(max(groups, 1), (200_000,))
    index[150_001] = groups
    with raises(IndexError, "by_index", f"got {groups}", f"[0, {groups})"):
        keyreduce.by_index(torch.ones(len(index)), index, groups, op)


@each_op
@pytest.mark.parametrize("groups", [-1, 2**60, INT64_MAX, 2**64])
def test_impossible_number_of_groups(op, groups, device):
    values = torch.ones(2, device=device)
    with raises(ValueError, "by_index", "num_groups", groups):
        keyreduce.by_index(values, values.long(), groups, op)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("num_groups", lambda ids: keyreduce.by_index(ids, ids, 2**44)),
        # The offsets alone would fit, and take their time.
        ("num_groups", lambda ids: keyreduce.by_index(ids[:, None].expand(2, 2**20), ids, 2**28)),
        ("size[0]", lambda ids: keyreduce.SparseGraph((2**44, 2), ids, ids)),
        ("size[1]", lambda ids: keyreduce.SparseGraph((2, 2**44), ids, ids)),
        ("num_nodes", lambda ids: keyreduce.SparseGraph.from_edge_index(ids.expand(2, 2), 2**44)),
        ("num_types", lambda ids: keyreduce.SparseGraph((2, 2), ids, ids, edge_type=ids << 44)),
    ],
)
def test_a_size_beyond_the_memory_is_refused_up_front(name, call):
    with raises(ValueError, name, "GB of memory"):
        call(torch.tensor([1, 0]))


@pytest.mark.parametrize("name", TAKING_OP)
@pytest.mark.parametrize("op", ["summ", "SUM", "add", ""])
@pytest.mark.parametrize("index", [[0, 1], []], ids=str)
def test_unknown_op_lists_the_known(name, op, index, device):
    with raises(ValueError, name, ": op", f"'{op}'", *(f"'{known}'" for known in OPS)):
        entry_point(name, op).grouped(torch.ones(len(index), device=device), index)


@each_operator()
@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.uint64], ids=str)
def test_keys_of_a_wrong_type_list_the_right_ones(operator, dtype, device):
    values = torch.ones(2, device=device)
    with raises(TypeError, operator.name, f": {operator.index_name}", str(dtype)[6:], "int32"):
        operator.unchecked(values, values.to(dtype))


@each_operator([*KEYED, "by_index"])
@pytest.mark.parametrize("rows", [0, 6, 8])
def test_keys_and_values_differ_in_rows(operator, rows, device):
    with raises(ValueError, operator.name, operator.index_name, "values", rows, 7):
        operator.grouped(torch.ones(7, device=device), [0] * rows)


@each_operator()
def test_keys_with_too_many_dimensions(operator, device):
    keys = torch.zeros(2, 1, 1, dtype=torch.int64, device=device)
    with raises(ValueError, operator.name, f": {operator.index_name}", [2, 1, 1]):
        operator.unchecked(torch.ones(2, device=device), keys)


@each_operator()
@pytest.mark.parametrize("culprit", ["values", "keys"])
@pytest.mark.parametrize(
    ("edit", "kind", "fragment"),
    [(lambda t: t[0], ValueError, "scalar"), (torch.Tensor.to_sparse, TypeError, "dense")],
    ids=["scalar", "sparse"],
)
def test_tensor_without_dense_rows(operator, culprit, edit, kind, fragment, device):
    arguments = {"values": torch.ones(1), "keys": torch.tensor([0])}
    arguments[culprit] = edit(arguments[culprit])
    name = operator.index_name if culprit == "keys" else culprit
    with raises(kind, operator.name, f": {name}", fragment):
        operator.unchecked(*(tensor.to(device) for tensor in arguments.values()))


@each_operator(KEYED)
@pytest.mark.parametrize("column", [3, -4, INT64_MAX, INT64_MIN])
def test_column_out_of_range(operator, column, device):
    name = "dim" if operator.name == "reduce" else "columns"
    with raises(IndexError, operator.name, f": {name}", f"got {column}", "[-3, 3)"):
        operator.keyed(random_block(device=device), [column])


@each_operator(MULTI_COLUMN)
@pytest.mark.parametrize("columns", [[2, 2], [2, 0, -1]], ids=str)
def test_repeated_column(operator, columns, device):
    with raises(ValueError, operator.name, ": columns", "column 2 twice"):
        operator.keyed(random_block(device=device), columns)


def good_call(function):
    """A Python entry point, and arguments that it accepts."""
    values, keys = torch.ones(2), torch.tensor([0, 1])
    plan = keyreduce.Plan(keys, 0, [keys])
    data = {"values": values, "op": "sum"}
    grouping = {"keys": keys, "columns": 0, "gradient_keys": [keys]}
    return {
        "by_key": (keyreduce.by_key, data | grouping | {"gradients": [values]}),
        "by_index": (keyreduce.by_index, data | {"index": keys, "num_groups": 2, "empty": 0}),
        "by_offsets": (keyreduce.by_offsets, data | {"offsets": 2 * keys, "empty": 0}),
        "Plan": (keyreduce.Plan, grouping),
        "Plan.reduce": (plan.reduce, data | {"gradients": [values]}),
        "Plan.broadcast": (plan.broadcast, {"reduced": values}),
        "Plan.from_tensors": (keyreduce.Plan.from_tensors, {"tensors": plan.tensors()}),
        "Buffers": (keyreduce.Buffers, {"tensors": plan.tensors()}),
    }[function]


WRONG_OBJECTS = {
    "op": [None, sum],
    "columns": ["system", 0.0, None, ["system"], [0.0]],
    "num_groups": [2.0, None, torch.tensor(2.0)],
    "empty": [None, "0", 1j],
    "gradients": [torch.ones(2), [None], {"positions": torch.ones(2)}],
    "gradient_keys": [torch.tensor([0, 1]), [[0, 1]]],
    "tensors": [None, torch.ones(2), [1]],
}


@pytest.mark.parametrize(
    "function",
    [*TAKING_OP, "Plan.reduce", "Plan.broadcast", "Plan.from_tensors", "Buffers"],
)
def test_wrong_python_type_in_any_argument(function):
    call, arguments = good_call(function)
    call(**arguments)
    for name in arguments:
        for wrong in WRONG_OBJECTS.get(name, [None, [0, 1], np.arange(2)]):
            with raises(TypeError, function, f": {name} must be", type(wrong).__name__):
                call(**arguments | {name: wrong})


def test_numpy_scalars_count_as_numbers():
    values, keys = torch.ones(2), torch.tensor([0, 0])
    assert keyreduce.by_key(values, keys, np.int64(0))[0].tolist() == [2]
    assert keyreduce.by_key(values, keys, [np.int32(0)])[0].tolist() == [2]
    assert keyreduce.by_index(values, keys, np.int64(2), empty=np.float32(7)).tolist() == [2, 7]
