"""Random values, keys and blocks, in many memory layouts.

The generators draw from torch's global CPU generator, which is seeded before each test.
"""

import keyreduce
import torch

from support.reference import Block

INT64_MIN, INT64_MAX = -(2**63), 2**63 - 1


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


# Each function gives the same elements with other strides.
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


# Each function gives one int64 key column of the given length.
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
