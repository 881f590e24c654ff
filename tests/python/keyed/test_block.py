"""Blocks with named key columns and named gradients."""

import keyreduce
import pytest
import torch
from keyreduce import Block, Gradient
from support import reference
from support.assertions import assert_block_close, raises
from support.entry_points import each_op
from support.inputs import random_block
from support.tracing import saved_and_loaded, script
from torch import Tensor

NAMES = ["system", "atom", "type"]
COLUMNS = ["row", "system", "atom"]


def named(values: Tensor, keys: Tensor, gradients: list[Tensor], tables: list[Tensor]) -> Block:
    # Not in alphabetical order, which a block must not impose.
    both = {
        "positions": Gradient(gradients[0], tables[0], ["row", "system", "atom"]),
        "cell": Gradient(gradients[1], tables[1][:, 0]),
    }
    return Block(values, keys, ["system", "atom", "type"], both)


def unnamed(block: Block) -> tuple[Tensor, Tensor, list[Tensor], list[Tensor]]:
    gradients = block.gradients.values()
    return block.values, block.keys, [g.values for g in gradients], [g.keys for g in gradients]


class Model(torch.nn.Module):
    def forward(self, values: Tensor, keys: Tensor, gradients: list[Tensor], tables: list[Tensor]):
        block = named(values, keys, gradients, tables).to(values.device, torch.float64)
        return unnamed(block.reduce_by(["system", "type"], op="std").reduce_by("type"))


def expected_of_model(block):
    return reference.by_key(reference.by_key(block, [0, 2], "std"), [1], "sum")


@each_op
@pytest.mark.parametrize(
    ("names", "columns"), [("atom", [1]), (["type", "system"], [2, 0]), (("type",), [2]), ([], [])]
)
def test_reducing_keeps_the_named_columns(names, columns, op, device):
    block = random_block(device=device)
    result = named(*block).reduce_by(names, op)
    assert_block_close(unnamed(result), reference.by_key(block, columns, op))
    assert result.names == [NAMES[column] for column in columns]
    assert [(name, g.names) for name, g in result.gradients.items()] == [
        ("positions", COLUMNS),
        ("cell", None),
    ]


def test_a_scripted_model_builds_converts_and_reduces_blocks(device):
    model = saved_and_loaded(script(Model()))
    for rows in (12, 30, 12):
        block = random_block(rows, dtype=torch.float32, device=device)
        assert_block_close(model(*block), expected_of_model(block))


def test_a_compiled_model_does_so_too(device):
    torch.compiler.reset()
    block = random_block(device=device)
    model = torch.compile(Model(), backend="aot_eager", fullgraph=True)
    assert_block_close(model(*block), expected_of_model(block))


def test_derivatives_pass_through_a_block(device):
    block = random_block(5, (1,), device=device)
    assert torch.autograd.gradcheck(
        lambda values: (
            named(values, *block[1:]).reduce_by("system", "var").gradients["cell"].values
        ),
        block.values.requires_grad_(),
    )


@pytest.mark.parametrize(
    ("arguments", "options", "device", "dtype"),
    [
        ([torch.float32], {}, "cpu", torch.float32),
        (["meta"], {}, "meta", torch.float64),
        ([], {"device": torch.device("meta"), "dtype": torch.float16}, "meta", torch.float16),
    ],
)
def test_to_moves_everything_and_converts_only_the_values(arguments, options, device, dtype):
    block = named(*random_block()).to(*arguments, **options)
    for part in (block, *block.gradients.values()):
        assert (part.values.dtype, part.keys.dtype) == (dtype, torch.int32)
        assert part.values.device.type == part.keys.device.type == device
    assert "system  atom  type" in repr(block)


def test_repr_shows_shapes_and_the_head_of_the_keys():
    keys = torch.tensor([[-12345678, 0]] + [[1, atom] for atom in range(6)])
    positions = Gradient(torch.ones(1, 3, 2), torch.tensor([[6, 1, 5]]), COLUMNS)
    cell = Gradient(torch.ones(1, 3, 3, 2), torch.tensor([4]))
    block = Block(torch.ones(7, 2), keys, NAMES[:2], {"positions": positions, "cell": cell})
    assert repr(block).splitlines() == [
        "Block: values [7, 2] float32 on cpu",
        "     system  atom",
        "  -12345678     0",
        "          1     0",
        "          1     1",
        "          1     2",
        "          1     3",
        "  ... 2 more",
        "  gradient 'cell': values [1, 3, 3, 2], keys [1, 1]",
        "  gradient 'positions': values [1, 3, 2], keys (row, system, atom)",
    ]
    assert repr(cell) == "Gradient: values [1, 3, 3, 2] float32 on cpu\n  4"


@pytest.mark.host_errors
def test_bad_input_is_named():
    x, keys = torch.ones(2, 4), torch.tensor([[0, 1], [1, 1]])
    block = Block(x, keys, ["a", "b"])

    def with_gradient(values, rows):
        return Block(x, keys, ["a", "b"], {"strain": Gradient(values, torch.tensor(rows))})

    for call, kind, *fragments in [
        (lambda: block.reduce_by("c"), ValueError, "reduce_by: names", "'a', 'b'", "got 'c'"),
        (lambda: block.reduce_by(["a", "a"]), ValueError, "'a' twice"),
        (lambda: block.reduce_by(0), TypeError, "names", "got int"),
        (lambda: block.reduce_by("a", "median"), ValueError, "op", "'std'", "'median'"),
        (lambda: block.to(dtype="float"), TypeError, "dtype", "str"),
        (lambda: Block(x, keys, ["a"]), ValueError, "Block: names", "2 key columns"),
        (lambda: Block(x, keys, ["a", "a"]), ValueError, "Block: names", "twice"),
        (lambda: Block(x[:1], keys, ["a", "b"]), ValueError, "Block: keys", "1 rows", "got 2"),
        (lambda: Block(x, keys.float(), ["a", "b"]), TypeError, "Block: keys", "float32"),
        (lambda: Block(x, keys, ["a", "b"], {"cell": x}), TypeError, "Gradient", "'cell': Tensor"),
        (lambda: Gradient(x, keys, ["row"]), ValueError, "Gradient: names", "2 key columns"),
        (lambda: Gradient(x, keys[:, :0]), ValueError, "Gradient: keys", "row index"),
        (lambda: with_gradient(x[:, :3], [0, 1]), ValueError, "gradients['strain']", "[2, 3]"),
        (lambda: with_gradient(x.double(), [0, 1]), TypeError, "gradients['strain']", "float64"),
        (
            lambda: with_gradient(x, [0, 2]).reduce_by("a"),
            IndexError,
            "'strain'",
            "[0, 2)",
            "got 2",
        ),
    ]:
        with raises(kind, "keyreduce.", *fragments):
            call()


def test_a_block_does_not_share_its_lists_with_the_caller():
    names, gradients = ["a"], {}
    block = keyreduce.Block(torch.ones(1), torch.tensor([0]), names, gradients)
    names.append("b")
    gradients["cell"] = None
    assert (block.names, block.gradients) == (["a"], {})
