"""Every entry point of the library that can reduce rows into groups, with one calling convention.

A graph operator gets an edge from each row to its group, and neutral weights and relations.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import keyreduce
import pytest
import torch

from support import reference
from support.assertions import assert_block_close, assert_close
from support.graphs import GRAPH_OPS
from support.inputs import count_groups, offsets_of
from support.reference import OPS, Block

# These name the basic operators, which are the first five rows of `ENTRY_POINTS`.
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
class EntryPoint:
    """A function of the library, with one of its ops selected. It has one of the two callables."""

    name: str
    ops: list
    # For a result of fixed size. It takes (values, index, num_groups, op) and returns the values.
    reduce_rows: Callable | None = None
    # For keys and gradient blocks. It takes (block, columns, op) and returns a `Block`.
    reduce_block: Callable | None = None
    op: str = "sum"

    def __str__(self):
        return f"{self.name}-{self.op}"

    @property
    def is_keyed(self):
        return self.reduce_block is not None

    @property
    def index_name(self):
        """The name that error messages give to the argument that assigns rows to groups."""
        return {"by_index": "index", "by_offsets": "offsets"}.get(self.name, "keys")

    def keyed(self, block, columns):
        """Reduce a block by these key columns. Only a keyed entry point can."""
        return self.reduce_block(block, columns, self.op)

    def grouped(self, values, index, num_groups=None, **options):
        """Reduce row `r` into group `index[r]`. Keyed operators leave out groups without rows."""
        if not isinstance(index, torch.Tensor):
            index = torch.tensor(index, dtype=torch.int64, device=values.device)
        if self.is_keyed:
            return self.keyed(Block(values, index, [], []), [0]).values
        if num_groups is None:
            num_groups = count_groups(index)
        return self.reduce_rows(values, index, num_groups, self.op, **options)

    def unchecked(self, values, index):
        """Pass `index` on untouched: as keys, as an index of two groups, or as offsets."""
        if self.name == "by_offsets":
            return keyreduce.by_offsets(values, index, self.op)
        if self.is_keyed:
            return self.keyed(Block(values, index, [], []), [0]).values
        return self.reduce_rows(values, index, 2, self.op)

    def expected(self, values, index, num_groups=None, empty=0):
        """Compute with a naive loop what `grouped` must give."""
        index = torch.as_tensor(index)
        if self.is_keyed:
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


def _reduce(block, columns, op):
    (column,) = columns
    return call_reduce(torch.ops.reduce.reduce, block, column)


def _by_key(block, columns, op):
    return Block(*keyreduce.by_key(*block[:2], columns, op, *block[2:]))


def _through_plan(block, columns, op):
    return reduced_by(keyreduce.Plan(block.keys, columns, block.gradient_keys), block, op)


def _by_offsets(values, index, groups, op, **options):
    if (index[1:] < index[:-1]).any():
        values = values[index.argsort(stable=True)]
    return keyreduce.by_offsets(values, offsets_of(index, groups), op, **options)


def _plan_from_index(values, index, groups, op, **options):
    return keyreduce.Plan.from_index(index, groups).reduce(values, op, **options)[0]


def _reduce_many(values, index, groups, op):
    """Take `op` beside another op, so that the two share a kernel."""
    return keyreduce.Plan.from_index(index, groups).reduce_many(values, [op, "var"])[0]


def _names(table):
    width = table.shape[1] if table.dim() == 2 else 1
    return [f"column_{column}" for column in range(width)]


def _through_block(block, columns, op):
    pairs = zip(block.gradients, block.gradient_keys, strict=True)
    gradients = {f"gradients_{i}": keyreduce.Gradient(*pair) for i, pair in enumerate(pairs)}
    names = _names(block.keys)
    whole = keyreduce.Block(block.values, block.keys, names, gradients)
    out = whole.reduce_by([names[column] for column in columns], op)
    parts = out.gradients.values()
    return Block(out.values, out.keys, [one.values for one in parts], [one.keys for one in parts])


def _through_metatensor(block, columns, op):
    core = pytest.importorskip("metatensor", reason="needs metatensor-core")

    def converted(values, names, table):
        # Samples must be distinct.
        table = torch.column_stack([table, torch.arange(len(table))]).int()
        samples = core.Labels([*names, "row"], table, assume_unique=True)
        properties = core.Labels(["p"], torch.arange(values.shape[1], dtype=torch.int32)[:, None])
        return core.TensorBlock(values, samples, [], properties)

    names = _names(block.keys)
    whole = converted(block.values, names, block.keys)
    for i, (values, table) in enumerate(zip(block.gradients, block.gradient_keys, strict=True)):
        whole.add_gradient(str(i), converted(values, ["sample", *_names(table)[1:]], table))
    away = [name for column, name in enumerate([*names, "row"]) if column not in columns]
    out = getattr(keyreduce.metatensor, f"{op}_over_samples_block")(whole, away)
    keys = out.samples.values[:, : len(columns)]
    return Block(out.values, keys, [one.values for _, one in out.gradients()], [])


def _across_ranks(block, columns, op):
    return Block(*keyreduce.distributed.by_key(*block[:2], columns, op, *block[2:]))


def graph_of(index, groups):
    """Give the graph that has an edge of type 0 from each row `r` to node `index[r]`."""
    rows = torch.arange(len(index), dtype=index.dtype, device=index.device)
    types = torch.zeros_like(index)
    return keyreduce.SparseGraph((len(index), groups), rows, index, edge_type=types, num_types=1)


def _gspmm(message, x, index, groups, op, schedule=(None, None)):
    neutral = x.new_full((len(x),), int(message in ("mul", "div")))
    sides = (None, x) if message == "copy_rhs" else (x, neutral)
    return keyreduce.gspmm(graph_of(index, groups).with_schedule(*schedule), message, op, *sides)


def _rspmm(message, x, index, groups, op):
    width = x.shape[1]
    relation = x.new_full((1, width), int(message != "add"))
    if message == "rotate":
        x, relation = (torch.cat([real, torch.zeros_like(real)], 1) for real in (x, relation))
    return keyreduce.rspmm(graph_of(index, groups), relation, x, None, message, op)[:, :width]


def _generalized_rspmm(x, index, groups, op):
    ids = torch.stack([index, torch.arange(len(x)).to(index)])
    square = x if groups <= len(x) else torch.cat([x, x.new_zeros(groups - len(x), x.shape[1])])
    ones = x.new_ones(len(x)), x.new_ones(1, x.shape[1])
    word = "add" if op == "sum" else op
    return keyreduce.generalized_rspmm(ids, torch.zeros_like(index), *ones, square, word)[:groups]


def _hag(x, index, groups, op):
    return keyreduce.hag.aggregate(keyreduce.hag.build(graph_of(index, groups), always=True), x, op)


def _behind_gsddmm(x, index, groups, op):
    """The gradient of a copy from nodes to edges is a sum from edges to nodes."""
    nodes = x.new_zeros(groups, x.shape[1], requires_grad=True)
    on_edges = keyreduce.gsddmm(graph_of(index, groups), "copy_rhs", None, nodes)
    return torch.autograd.grad(on_edges, nodes, x, create_graph=True)[0]


ENTRY_POINTS = [
    EntryPoint("reduce", ["sum"], reduce_block=_reduce),
    EntryPoint("by_key", OPS, reduce_block=_by_key),
    EntryPoint("Plan", OPS, reduce_block=_through_plan),
    EntryPoint("by_index", OPS, keyreduce.by_index),
    EntryPoint("by_offsets", OPS, _by_offsets),
    EntryPoint("Block", OPS, reduce_block=_through_block),
    EntryPoint("Plan.from_index", ["sum", "max"], _plan_from_index),
    EntryPoint("reduce_many", ["sum", "mean", "std", "min", "max"], _reduce_many),
    EntryPoint("metatensor", ["sum", "mean", "var", "std"], reduce_block=_through_metatensor),
    EntryPoint("distributed", OPS, reduce_block=_across_ranks),
    *(
        EntryPoint(f"gspmm_{message}", GRAPH_OPS, partial(_gspmm, message))
        for message in ("copy_lhs", "copy_rhs", "mul", "sub", "div")
    ),
    EntryPoint("gspmm_in_passes", GRAPH_OPS, partial(_gspmm, "mul", schedule=(16, 3))),
    *(
        EntryPoint(f"rspmm_{one}", GRAPH_OPS, partial(_rspmm, one))
        for one in ("mul", "add", "rotate")
    ),
    EntryPoint("generalized_rspmm", ["sum", "min", "max"], _generalized_rspmm),
    EntryPoint("hag", GRAPH_OPS, _hag),
    EntryPoint("gsddmm_backward", ["sum"], _behind_gsddmm),
]


def entry_point(name, op="sum"):
    """Give the row of `ENTRY_POINTS` that has this name, with `op` selected."""
    (row,) = (row for row in ENTRY_POINTS if row.name == name)
    return replace(row, op=op)


def each_entry_point(*ops, where=lambda entry: True, quick=None):
    """Parametrise `entry` and `device` by every entry point, with each of these ops that it offers.

    `where` filters the entry points. If `quick` lists names, the others are marked as slow.
    """
    return pytest.mark.parametrize(
        ("entry", "device"),
        [
            pytest.param(
                replace(entry, op=op),
                device,
                id=f"{entry.name}-{op}-{device}",
                marks=[] if quick is None or entry.name in quick else pytest.mark.slow,
            )
            for entry in filter(where, ENTRY_POINTS)
            for op in ops
            if op in entry.ops
            for device in ("cpu", "cuda")
            if device == "cpu" or entry.name != "metatensor"
        ],
        indirect=["device"],
    )


def each_operator(names=ALL, ops=OPS):
    """Parametrise `operator` by these basic operators, with each of these ops that they offer.

    Without the slow tests, every operator runs with sum, and every other op with one operator.
    """
    taking_op = [name for name in names if name in TAKING_OP]
    operators = [
        pytest.param(
            entry_point(name, op),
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


# Only sum, std and max are quick tests, since the other ops share their kernels.
each_op = pytest.mark.parametrize(
    "op",
    [pytest.param(op, marks=[] if op in ("sum", "std", "max") else pytest.mark.slow) for op in OPS],
)
