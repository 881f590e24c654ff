"""`torch.library.opcheck`: schemas, autograd registration, fake kernels and tracing."""

import pytest
import torch
from support.entry_points import REDUCE_ALIASES, each_op
from support.inputs import floats_of, offsets_of, random_block, random_index
from support.tracing import assert_opcheck_passes

ops = torch.ops.reduce


@pytest.fixture
def block(device):
    block = random_block(device=device)
    for tensor in floats_of(block):
        tensor.requires_grad_()
    return block


@pytest.fixture
def index(block):
    return random_index(len(block.values), 4, block.values.device)


FIRST_ALIAS, *OTHER_ALIASES = REDUCE_ALIASES


@pytest.mark.parametrize(
    "alias", [FIRST_ALIAS, *(pytest.param(name, marks=pytest.mark.slow) for name in OTHER_ALIASES)]
)
def test_reduce(alias, block):
    values, keys, (positions, cell), (positions_keys, cell_keys) = block
    assert_opcheck_passes(
        REDUCE_ALIASES[alias], values, keys, 0, positions, positions_keys, cell, cell_keys
    )


@each_op
@pytest.mark.parametrize("with_gradients", [False, True])
def test_by_key(op, with_gradients, block):
    gradients = block[2:] if with_gradients else ()
    assert_opcheck_passes(ops.by_key, block.values, block.keys, [2, 0], op, *gradients)


@each_op
def test_by_index(op, block, index):
    assert_opcheck_passes(ops.by_index, block.values, index, 6, op, empty=2.0)


@each_op
def test_by_offsets(op, block, index):
    assert_opcheck_passes(ops.by_offsets, block.values, offsets_of(index, 6), op, empty=2.0)


@pytest.mark.parametrize("columns", [[2, 0], []], ids=str)
def test_group_primitive(columns, block):
    assert_opcheck_passes(ops._group, block.keys, columns, False)


def test_group_gradient_primitive(block, index):
    assert_opcheck_passes(ops._group_gradient, block.gradient_keys[0], index, False, "keys")


def test_group_index_primitive(index):
    assert_opcheck_passes(ops._group_index, index.int().sort().values, 6, False, "index")


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64], ids=str)
def test_checked_offsets_primitive(dtype, index):
    offsets = offsets_of(index, 6).to(dtype)
    assert_opcheck_passes(ops._checked_offsets, offsets, len(index), "offsets")


@each_op
def test_segment_reduce_primitive(op, block, index):
    mapping = ops._group_index(index, 6, False, "index")
    transposed = block.values.detach().T.contiguous().T.requires_grad_()
    assert_opcheck_passes(ops._segment_reduce, transposed, *mapping, op, 2.0)


def test_segment_reduce_primitive_widens_integers(index):
    mapping = ops._group_index(index, 6, False, "index")
    assert_opcheck_passes(ops._segment_reduce, index.int(), *mapping, "sum", 0)


@pytest.mark.parametrize("op", ["std", "max"])
def test_row_weights_primitive(op, block, index):
    mapping = ops._group_index(index, 6, False, "index")
    assert_opcheck_passes(ops._row_weights, block.values.detach().half(), *mapping, op)


def test_broadcast_primitive(block, index):
    mapping = ops._group_index(index, len(block.values), False, "index")
    assert_opcheck_passes(ops._broadcast, block.values, *mapping)


def test_primitives_of_folds(block, index):
    mapping = ops._group_index(index, 6, False, "index")
    x, grad = block.values.detach(), block.values.new_ones(6, *block.values.shape[1:])
    assert_opcheck_passes(ops._segment_reduce, x, *mapping, "argmax", 0)
    assert_opcheck_passes(ops._segment_reduce, index.int(), *mapping, "prod", 0)
    assert_opcheck_passes(ops._statistics, block.values, *mapping, "max,std", 2.0)
    assert_opcheck_passes(ops._reduction_gradient, x, [grad, grad], *mapping, "max,std")
    assert_opcheck_passes(ops._segment_softmax, block.values, *mapping, True)
    assert_opcheck_passes(ops._softmax_gradient, x, x.cos(), *mapping, False)
    assert_opcheck_passes(ops._product_derivative, torch.stack([x, x.cos()], -1), *mapping)


@pytest.mark.parametrize("name", ["_group", "_group_gradient"])
def test_operators_that_wait_for_the_device_say_so(name):
    tags = getattr(torch.ops.reduce, name).default.tags
    assert {torch.Tag.cudagraph_unsafe, torch.Tag.dynamic_output_shape} <= set(tags)
