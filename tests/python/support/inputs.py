"""Inputs, comparisons and one calling convention for all operators.

The generators draw from torch's global CPU generator, which is seeded before each test.
"""

import contextlib
import io
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import keyreduce
import pytest
import reference
import torch
from reference import OPS, Block

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1

MULTI_COLUMN = ("by_key", "Plan")
KEYED = ("reduce", *MULTI_COLUMN)
FIXED_SIZE = ("by_index", "by_offsets")
ALL = (*KEYED, *FIXED_SIZE)
TAKING_OP = (*MULTI_COLUMN, *FIXED_SIZE)

REDUCE_ALIASES = {
    f"{namespace}::{name}": getattr(getattr(torch.ops, namespace), name)
    for namespace in ("reduce", "reduce_cuda_cpp")
    for name in ("reduce", "reduce_custom_autograd")
}


def call_reduce(function, block, column):
    """Call an operator with the schema of `reduce`, and give its result as a `Block`."""
    pairs = zip(block.gradients, block.gradient_keys, strict=True)
    given = [tensor for pair in pairs for tensor in pair]
    # A saved TorchScript function has no default arguments.
    absent = [None] * (4 - len(given))
    (values, keys), *rest = function(block.values, block.keys, column, *given, *absent)
    present = [pair for pair in rest if pair[0] is not None]
    return Block(values, keys, [pair[0] for pair in present], [pair[1] for pair in present])


def reduced_by(plan, block, op="sum"):
    values, gradients = plan.reduce(block.values, op, block.gradients)
    return Block(values, plan.keys, gradients, plan.gradient_keys)


@dataclass(frozen=True)
class Operator:
    """One way into the library, with one op."""

    name: str
    op: str = "sum"

    def __str__(self):
        return f"{self.name}-{self.op}"

    def keyed(self, block, columns):
        """Reduce a block. For the operators in `KEYED`."""
        values, keys, gradients, gradient_keys = block
        if self.name == "reduce":
            (column,) = columns
            return call_reduce(torch.ops.reduce.reduce, block, column)
        if self.name == "by_key":
            return Block(
                *keyreduce.by_key(values, keys, columns, self.op, gradients, gradient_keys)
            )
        return reduced_by(keyreduce.Plan(keys, columns, gradient_keys), block, self.op)

    def grouped(self, values, index, num_groups=None, **options):
        """Reduce row `r` into group `index[r]`. Keyed operators leave out groups without rows."""
        if not isinstance(index, torch.Tensor):
            index = torch.tensor(index, dtype=torch.int64, device=values.device)
        if self.name in KEYED:
            return self.keyed(Block(values, index, [], []), [0]).values
        if num_groups is None:
            num_groups = count_groups(index)
        if self.name == "by_index":
            return keyreduce.by_index(values, index, num_groups, self.op, **options)
        if (index[1:] < index[:-1]).any():
            values = values[index.argsort(stable=True)]
        offsets = offsets_of(index, num_groups)
        return keyreduce.by_offsets(values, offsets, self.op, **options)

    def unchecked(self, values, index):
        """Pass both on untouched, as keys, an index of two groups, or offsets."""
        if self.name == "by_offsets":
            return keyreduce.by_offsets(values, index, self.op)
        if self.name == "by_index":
            return keyreduce.by_index(values, index, 2, self.op)
        return self.keyed(Block(values, index, [], []), [0]).values

    @property
    def index_name(self):
        return {"by_index": "index", "by_offsets": "offsets"}.get(self.name, "keys")

    def expected(self, values, index, num_groups=None, empty=0):
        """What `grouped` must give."""
        index = torch.as_tensor(index)
        if self.name in KEYED:
            return reference.by_key(Block(values, index, [], []), [0], self.op).values
        if num_groups is None:
            num_groups = count_groups(index)
        return reference.by_index(values, index, num_groups, self.op, empty)

    def check_grouped(self, values, index, num_groups=None, **options):
        result = self.grouped(values, index, num_groups, **options)
        assert result.dtype == reference.result_type(values.dtype, self.op)
        assert result.device == values.device
        assert_close(result, self.expected(values, index, num_groups, **options))

    def check_keyed(self, block, columns):
        result = self.keyed(block, columns)
        for tensor in [result.values, *result.gradients]:
            assert tensor.dtype == reference.result_type(block.values.dtype, self.op)
            assert tensor.device == block.values.device
        assert result.keys.device == block.keys.device
        assert_block_close(result, reference.by_key(block, columns, self.op))


def each_operator(names=ALL, ops=OPS):
    """Parametrise `operator` by these operators and each of these ops that they offer.

    Without the slow tests, every operator runs with sum, and every other op with one operator.
    """
    taking_op = [name for name in names if name in TAKING_OP]
    operators = [
        pytest.param(
            Operator(name, op),
            marks=[]
            if op == "sum" or name == taking_op[turn % len(taking_op)]
            else pytest.mark.slow,
        )
        for name in names
        for turn, op in enumerate(ops)
        if name in TAKING_OP or op == "sum"
    ]
    return pytest.mark.parametrize("operator", operators, ids=str)


def each_sum(names=ALL):
    return each_operator(names, ["sum"])


# The others share their kernels with these three.
each_op = pytest.mark.parametrize(
    "op",
    [pytest.param(op, marks=[] if op in ("sum", "std", "max") else pytest.mark.slow) for op in OPS],
)


def count_groups(index):
    return int(index.max()) + 1 if len(index) else 0


def offsets_of(index, num_groups):
    ends = torch.bincount(index, minlength=num_groups).cumsum(0)
    return torch.cat([ends.new_zeros(1), ends]).to(index.dtype)


def random_values(*shape, dtype=torch.float64, device="cpu"):
    if dtype.is_floating_point:
        return torch.randn(shape, dtype=torch.float64).to(device, dtype)
    limits = torch.iinfo(dtype)
    return torch.randint(limits.min, limits.max, shape, dtype=dtype).to(device)


def random_index(rows, groups, device="cpu"):
    """An unsorted index that names every group, if there are rows enough."""
    return (torch.randperm(rows) % groups).to(device)


def with_gradients(values, keys):
    """A block with sparse, repeated position gradients and a cell gradient for every row."""
    rows = len(values)
    positions = torch.randint(-1, 2, (rows * 3 // 2, 3))
    positions[:, 0] = torch.randint(max(rows, 1), (len(positions),))
    tables = [table.to(keys) for table in (positions, torch.arange(rows)[:, None])]
    gradients = [
        random_values(len(table), *directions, *values.shape[1:], dtype=values.dtype).to(values)
        for table, directions in zip(tables, [(3,), (3, 3)], strict=True)
    ]
    return Block(values, keys, gradients, tables)


def random_block(rows=12, shape=(2,), dtype=torch.float64, key_type=torch.int32, device="cpu"):
    keys = torch.randint(-1, 2, (rows, 3)).to(device, key_type)
    return with_gradients(random_values(rows, *shape, dtype=dtype, device=device), keys)


class PlannedModel(torch.nn.Module):
    """Reduces values through a plan that it holds in buffers."""

    def __init__(self, keys, op="sum"):
        super().__init__()
        self.plan = keyreduce.Buffers(keyreduce.Plan(keys, 0).tensors())
        self.op = op

    def forward(self, values):
        return keyreduce.Plan.from_tensors(self.plan()).reduce(values, self.op)[0]


def floats_of(block):
    return [block.values, *block.gradients]


def with_floats(block, floats):
    return block._replace(values=floats[0], gradients=list(floats[1:]))


def map_block(block, on_floats=lambda tensor: tensor, on_keys=lambda tensor: tensor):
    return Block(
        on_floats(block.values),
        on_keys(block.keys),
        [on_floats(gradient) for gradient in block.gradients],
        [on_keys(table) for table in block.gradient_keys],
    )


def _inside(tensor, shape, view):
    """`tensor` as a view into a larger one, whose other elements would spoil any result."""
    poison = torch.nan if tensor.is_floating_point() else torch.iinfo(tensor.dtype).max
    return view(tensor.new_full(shape, poison)).copy_(tensor)


def _transposed(tensor):
    dims = list(reversed(range(tensor.dim())))
    return tensor.permute(dims).contiguous().permute(dims)


# Each gives the same elements with other strides.
LAYOUTS = {
    "contiguous": lambda t: t,
    "transposed": _transposed,
    "row_sliced": lambda t: _inside(t, (2 * len(t) + 1, *t.shape[1:]), lambda big: big[1::2]),
    "element_strided": lambda t: _inside(t, (*t.shape, 2), lambda big: big[..., 1]),
    "padded": lambda t: _inside(t, (*t.shape[:-1], t.shape[-1] + 3), lambda big: big[..., 1:-2]),
    "misaligned": lambda t: _inside(t, (t.numel() + 1,), lambda big: big[1:].view(t.shape)),
}


def _full_range(rows):
    pool = random_values(rows // 3 + 2, dtype=torch.int64)
    pool[:2] = torch.tensor([INT64_MIN, INT64_MAX])
    return pool[torch.randint(len(pool), (rows,))]


def _giant_among_dwarfs(rows):
    return torch.where(torch.rand(rows) < 0.9, rows // 2, torch.arange(rows))


# Each gives one int64 key column of the given length.
KEY_PATTERNS = {
    "sorted": lambda rows: torch.randint(rows // 8 + 1, (rows,)).sort().values,
    "descending": lambda rows: -torch.arange(rows) // 3,
    "sorted_but_for_the_last": lambda rows: (torch.arange(rows) // 5).roll(-1),
    "tiny_range": lambda rows: torch.randint(-3, 4, (rows,)),
    "tiny_range_at_the_limit": lambda rows: INT64_MAX - torch.randint(5, (rows,)),
    "huge_range": lambda rows: torch.randint(-50, 50, (rows,)) * (2**40 + 12345),
    "full_range": _full_range,
    "one_group": lambda rows: torch.full((rows,), -7),
    "four_huge_groups": lambda rows: torch.randint(4, (rows,)),
    "many_tiny_groups": lambda rows: torch.randint(rows + 1, (rows,)),
    "giant_among_dwarfs": _giant_among_dwarfs,
    "sorted_giant_among_dwarfs": lambda rows: _giant_among_dwarfs(rows).sort().values,
}


def dense_index(column):
    return column.unique(return_inverse=True)[1]


def assert_same(actual, expected):
    """Require equal shapes, types and elements, through any nesting of lists."""
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True, check_device=False)


def assert_close(actual, expected):
    """Allow for accumulating in float32 or float64, and for rounding the result once."""
    if not actual.is_floating_point():
        assert_same(actual.long(), torch.as_tensor(expected))
        return
    expected = torch.as_tensor(expected, dtype=torch.float64).detach().cpu()
    finite = expected[expected.isfinite()].abs()
    scale = max(1.0, finite.max().item()) if finite.numel() else 1.0
    torch.testing.assert_close(
        reference.widened(actual.detach()),
        expected,
        rtol=torch.finfo(actual.dtype).eps / 2,
        atol=scale * (1e-13 if actual.dtype == torch.float64 else 1e-5),
        equal_nan=True,
    )


def assert_all_close(actual, expected):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted)


def assert_block_close(actual, expected):
    actual = Block(*actual)
    assert_same([actual.keys, *actual.gradient_keys], [expected.keys, *expected.gradient_keys])
    assert_all_close(floats_of(actual), floats_of(expected))


@contextlib.contextmanager
def raises(kind, *fragments):
    """Require this error, with every fragment in its message."""
    with pytest.raises(kind) as caught:
        yield
    message = str(caught.value)
    assert [str(part) for part in fragments if str(part) not in message] == [], message


def _jit(name, module):
    """`torch.jit.<name>`, which newer releases keep only in a private module."""
    return getattr(torch.jit, name, None) or getattr(getattr(torch.jit, module), name)


script = _jit("script", "_script")
load_scripted = _jit("load", "_serialization")


def saved_and_loaded(scripted):
    file = io.BytesIO()
    _jit("save", "_serialization")(scripted, file)
    file.seek(0)
    return load_scripted(file)


def run_python(source, **environment):
    """Run `source` in a new interpreter, which can import this module, and give what it prints."""
    path = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)} | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
