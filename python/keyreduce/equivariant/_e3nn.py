"""Reads the table of an e3nn tensor product. It does not import e3nn."""

import copy
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

_NAME = "keyreduce.equivariant.TensorProduct.from_e3nn"
# e3nn computes its coefficients through complex numbers, which leaves rounding noise for zeros.
_NOISE = 1e-15


class Table(NamedTuple):
    """The arguments of a `TensorProduct`."""

    node_blocks: list[tuple[int, int]]
    edge_blocks: list[int]
    out_blocks: list[tuple[int, int]]
    paths: list[tuple[int, int, int]]
    coefficients: list[Tensor]


def blocks_of(irreps: Any) -> list[tuple[int, int]]:
    """Return `(channels, components)` for each block of an `e3nn.o3.Irreps`."""
    return [(channels, irrep.dim) for channels, irrep in irreps]


def table_of(module: Any) -> Table:
    """Return the table that `module` uses, or raise for what a table cannot express."""
    table = paths_of(module)
    return table._replace(coefficients=_probed(module, table) if table.paths else [])


def paths_of(module: Any) -> Table:
    """Do the same, but leave out the coefficients."""
    if not all(hasattr(module, name) for name in ("instructions", "irreps_in1", "irreps_in2")):
        raise TypeError(
            f"{_NAME}: module must be an e3nn.o3.TensorProduct, got {type(module).__name__}"
        )
    nodes, edges, outs = map(blocks_of, (module.irreps_in1, module.irreps_in2, module.irreps_out))
    paths = []
    for number, instruction in enumerate(module.instructions):
        a, b, c, mode, has_weight = instruction[:5]
        if 0 in (nodes[a][0], edges[b][0], outs[c][0]):
            continue  # It has no weights and no effect.
        for fits, expected, got in (
            (mode == "uvu", "the mode 'uvu'", repr(mode)),
            (has_weight, "a weight", "none"),
            (edges[b][0] == 1, "one channel in its block of irreps_in2", edges[b][0]),
        ):
            if not fits:
                raise ValueError(
                    f"{_NAME}: instruction {number} ({module.irreps_in1[a]} x "
                    f"{module.irreps_in2[b]} -> {module.irreps_out[c]}) must have {expected}, "
                    f"got {got}"
                )
        paths.append((a, b, c))
    for option in ("internal_weights", "shared_weights"):
        if paths and getattr(module, option):
            raise ValueError(
                f"{_NAME}: module must take one row of weights per edge, got {option}=True"
            )
    return Table(nodes, [channels * size for channels, size in edges], outs, paths, [])


def _probed(module: Any, table: Table) -> list[Tensor]:
    """Call the module on basis vectors, which gives its exact coefficients whatever its version.

    Each pair of components (i, j) of each path takes one row, and uses the path's first channel.
    """
    node_starts, out_starts = (
        [0, *accumulate(channels * size for channels, size in blocks)]
        for blocks in (table.node_blocks, table.out_blocks)
    )
    edge_starts = [0, *accumulate(table.edge_blocks)]
    weight_starts = [0, *accumulate(table.node_blocks[a][0] for a, _, _ in table.paths)]
    shapes = [(table.node_blocks[a][1], table.edge_blocks[b]) for a, b, _ in table.paths]
    columns = [
        (node_starts[a] + i, edge_starts[b] + j, weight_starts[path])
        for path, (a, b, _) in enumerate(table.paths)
        for i in range(shapes[path][0])
        for j in range(shapes[path][1])
    ]
    device = next(module.buffers(), torch.empty(0)).device
    inputs = [
        torch.nn.functional.one_hot(column, starts[-1]).double()
        for column, starts in zip(
            torch.tensor(columns, device=device).T,
            (node_starts, edge_starts, weight_starts),
            strict=True,
        )
    ]
    with torch.no_grad():
        rows = copy.deepcopy(module).double()(*inputs).split([i * j for i, j in shapes])
    coefficients = []
    for (_, _, c), shape, own in zip(table.paths, shapes, rows, strict=True):
        values = own.narrow(1, out_starts[c], table.out_blocks[c][1]).unflatten(0, shape)
        coefficients.append(values.where(values.abs() > _NOISE * values.abs().max(), 0))
    return coefficients
