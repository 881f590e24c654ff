"""The schemas of the public operators, and the nested result of `reduce`."""

import keyreduce
import pytest
import torch
from support import reference
from support.assertions import assert_all_close, assert_same
from support.entry_points import REDUCE_ALIASES
from support.inputs import random_block

each_alias = pytest.mark.parametrize("alias", REDUCE_ALIASES)

REDUCE_SIGNATURE = (
    "(Tensor values, Tensor keys, int dim, Tensor? positions_grad=None, "
    "Tensor? positions_grad_keys=None, Tensor? cell_grad=None, Tensor? cell_grad_keys=None) "
    "-> Tensor[][]"
)
SCHEMAS = [
    *(alias + REDUCE_SIGNATURE for alias in REDUCE_ALIASES),
    'reduce::by_key(Tensor values, Tensor keys, int[1] columns, str op="sum", '
    "Tensor[]? gradients=None, Tensor[]? gradient_keys=None, *, ScalarType? dtype=None) "
    "-> (Tensor, Tensor, Tensor[], Tensor[])",
    'reduce::by_index(Tensor values, Tensor index, SymInt num_groups, str op="sum", *, '
    "Scalar empty=0, ScalarType? dtype=None) -> Tensor",
    'reduce::by_offsets(Tensor values, Tensor offsets, str op="sum", *, Scalar empty=0, '
    "ScalarType? dtype=None) -> Tensor",
]


@pytest.mark.parametrize("schema", SCHEMAS, ids=lambda schema: schema.split("(")[0])
def test_public_schema_is_unchanged(schema):
    namespace, name = schema.split("(")[0].split("::")
    assert str(getattr(getattr(torch.ops, namespace), name).default._schema) == schema


@each_alias
@pytest.mark.parametrize("given", [(), (0,), (1,), (0, 1)], ids=str)
def test_each_gradient_keeps_its_place_and_an_absent_one_is_none(alias, given, device):
    block = random_block(device=device)
    arguments = {}
    for i in given:
        name = ("positions_grad", "cell_grad")[i]
        arguments |= {name: block.gradients[i], f"{name}_keys": block.gradient_keys[i]}
    values, *gradients = REDUCE_ALIASES[alias](block.values, block.keys, 1, **arguments)

    expected = reference.by_key(block, [1], "sum")
    assert_all_close(values, [expected.values, expected.keys.long()])
    assert len(gradients) == 2
    for i, pair in enumerate(gradients):
        if i in given:
            assert_all_close(pair, [expected.gradients[i], expected.gradient_keys[i].long()])
        else:
            assert pair == [None, None]


@pytest.mark.parametrize("by_key", [keyreduce.by_key, torch.ops.reduce.by_key], ids=["py", "op"])
def test_by_key_sums_by_default_and_takes_a_bare_column(by_key, device):
    keys = torch.tensor([[0, 9], [1, 4], [2, 9]], device=device)
    result = by_key(torch.tensor([1.0, 2.0, 4.0], device=device), keys, 1)
    assert_same(result, (torch.tensor([2.0, 5.0]), torch.tensor([[4], [9]]), [], []))
