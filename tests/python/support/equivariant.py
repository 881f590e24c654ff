"""Random tables for the equivariant operators, and naive versions of those operators.

The tables are not Clebsch-Gordan tables: they have no symmetry that could hide a swapped index.
"""

from itertools import accumulate
from typing import NamedTuple

import keyreduce
import torch
from keyreduce import equivariant


def sparse_random(*shape):
    values = torch.randn(shape, dtype=torch.float64)
    return values * (torch.rand(shape) < 0.6)


class Table(NamedTuple):
    """The arguments of a `TensorProduct`."""

    node_blocks: list
    edge_blocks: list
    out_blocks: list
    paths: list
    coefficients: list
    layout: str = "mul_ir"

    @property
    def widths(self):
        """The columns of the node features, the edge attributes and the weights."""
        weights = sum(self.node_blocks[a][0] for a, _, _ in self.paths)
        return sum(u * m for u, m in self.node_blocks), sum(self.edge_blocks), weights


def table_of(node_blocks, edge_blocks, out_blocks, paths, layout="mul_ir"):
    shapes = [(node_blocks[a][1], edge_blocks[b], out_blocks[c][1]) for a, b, c in paths]
    coefficients = [sparse_random(*shape) for shape in shapes]
    return Table(node_blocks, edge_blocks, out_blocks, paths, coefficients, layout)


def small_table(layout="mul_ir", channels=(2, 3)):
    """Two paths add into one block, and no path reaches the last block of any of the three."""
    a, b = channels
    nodes, outs = [(a, 1), (b, 2), (1, 2)], [(b, 3), (a, 2), (2, 1)]
    return table_of(nodes, [1, 4, 2], outs, [(1, 1, 0), (0, 1, 1), (1, 0, 0)], layout)


def random_table(layout, channels, most_components=12):
    def sizes(count):
        return torch.randint(1, most_components + 1, (count,)).tolist()

    nodes, outs = (list(zip(2 * channels, sizes(2 * len(channels)), strict=True)) for _ in range(2))
    paths = [
        (a, b, c)
        for a in range(len(nodes))
        for b in range(3)
        for c in range(len(outs))
        if nodes[a][0] == outs[c][0] and torch.rand(()) < 0.4
    ]
    paths = [paths[position] for position in torch.randperm(len(paths))]
    return table_of(nodes, sizes(3), outs, paths or [(0, 0, 0)], layout)


def _blocks(rows, blocks, layout):
    """Cut rows into blocks `[rows, channels, components]`."""
    parts = rows.split([u * m for u, m in blocks], 1)
    if layout == "mul_ir":
        return [part.unflatten(1, block) for part, block in zip(parts, blocks, strict=True)]
    return [part.unflatten(1, block[::-1]).mT for part, block in zip(parts, blocks, strict=True)]


def naive_convolve(table, src, dst, destinations, x, y, w):
    """The definition, path by path, in float64 and differentiable by autograd."""
    x, y, w = (tensor.double() for tensor in (x, y, w))
    xs, ys = _blocks(x[src], table.node_blocks, table.layout), y.split(table.edge_blocks, 1)
    outs = [x.new_zeros(len(src), *block) for block in table.out_blocks]
    ends = accumulate(table.node_blocks[a][0] for a, _, _ in table.paths)
    for (a, b, c), coefficients, end in zip(table.paths, table.coefficients, ends, strict=True):
        weights = w[:, end - table.node_blocks[a][0] : end, None]
        messages = torch.einsum("ijk,eui,ej->euk", coefficients.to(x.device), xs[a], ys[b])
        outs[c] = outs[c] + weights * messages
    rows = [(out if table.layout == "mul_ir" else out.mT).flatten(1) for out in outs]
    messages = torch.cat(rows, 1)
    return x.new_zeros(destinations, messages.shape[1]).index_add(0, dst, messages)


class Convolution:
    """A table on a random bipartite graph. With `types`, the weights are per type."""

    def __init__(self, table, edges=7, size=(4, 3), types=None, device="cpu", dst=None):
        self.table, self.size, self.device = table, size, device
        self.src = torch.randint(size[0], (edges,)).to(device)
        self.dst = (torch.randint(size[1], (edges,)) if dst is None else dst).to(device)
        self.types = None if types is None else torch.as_tensor(types).to(device)
        # The last type has no edges.
        self.weight_rows = edges if types is None else int(self.types.max()) + 2
        count = None if types is None else self.weight_rows
        self.graph = keyreduce.SparseGraph(size, self.src, self.dst, None, None, self.types, count)
        self.product = equivariant.TensorProduct(*table).to(device)

    def inputs(self, dtype=torch.float64):
        rows = self.size[0], len(self.src), self.weight_rows
        return tuple(
            torch.randn(shape, dtype=torch.float64).to(self.device, dtype).requires_grad_()
            for shape in zip(rows, self.table.widths, strict=True)
        )

    def ours(self, x, y, w):
        return (equivariant.convolve(self.graph, self.product, x, y, w, self.types is not None),)

    def naive(self, x, y, w):
        per_edge = w.double() if self.types is None else w.double()[self.types]
        return (naive_convolve(self.table, self.src, self.dst, self.size[1], x, y, per_edge),)


class Contraction:
    """A random polynomial of these degrees, on random species of which the last is not used."""

    def __init__(self, degrees=(2, 1, 3), nodes=4, channels=2, components=(3, 2), device="cpu"):
        inputs, outputs = components
        self.coefficients = [sparse_random(outputs, *[inputs] * n, 1 + n % 2) for n in degrees]
        self.polynomial = equivariant.Polynomial(self.coefficients).to(device)
        self.species, self.device = torch.randint(2, (nodes,)).to(device), device
        paths = sum(one.shape[-1] for one in self.coefficients)
        self.shapes = (nodes, channels, inputs), (3, paths, channels)

    def inputs(self, dtype=torch.float64):
        return tuple(
            torch.randn(shape, dtype=torch.float64).to(self.device, dtype).requires_grad_()
            for shape in self.shapes
        )

    def ours(self, features, weights):
        return (equivariant.contract(self.polynomial, features, weights, self.species),)

    def naive(self, features, weights):
        x, total = features.double(), 0
        parts = weights.double()[self.species].split([c.shape[-1] for c in self.coefficients], 1)
        for coefficients, part in zip(self.coefficients, parts, strict=True):
            term = torch.einsum("...p,npu->nu...", coefficients.to(x.device), part)
            for _ in range(coefficients.dim() - 2):
                term = torch.einsum("nu...i,nui->nu...", term, x)
            total = total + term
        return (total,)


def wavy(columns, types=None):
    """A smooth function of the distance, with a column of its own frequency for each weight."""
    shape = (columns,) if types is None else (types, columns)
    rates = torch.rand(shape, dtype=torch.float64) * 2 + 0.5

    def function(distances):
        angles = distances.view(-1, *[1] * len(shape)) * rates.to(distances.device)
        return angles.sin() / (1 + angles)

    return function


def with_gradients(function, inputs, upstream=None):
    """The result of `function`, and then the gradient of each input that needs one."""
    (out,) = function(*inputs)
    if upstream is None:
        upstream = torch.arange(out.numel(), device=out.device).view(out.shape) % 5 - 2
    trained = [one for one in inputs if one.requires_grad]
    return [out, *torch.autograd.grad(out, trained, upstream.to(out.dtype))]


def force_training(function, inputs):
    """The gradients of a loss on first derivatives, which take second derivatives."""
    trained = [one for one in inputs if one.requires_grad]
    (out,) = function(*inputs)
    first = torch.autograd.grad(out.square().sum(), trained, create_graph=True)
    return torch.autograd.grad(sum(one.square().sum() for one in first), trained)


class Layers(torch.nn.Module):
    """Builds a graph, and runs all three operators on it. Every size can vary."""

    def __init__(self):
        super().__init__()
        self.product = keyreduce.Buffers(equivariant.TensorProduct(*small_table()).tensors())
        self.table = keyreduce.Buffers(
            equivariant.RadialTable.fit(wavy(8, 2), 0, 1, 1e-3).tensors()
        )
        self.polynomial = keyreduce.Buffers(Contraction().polynomial.tensors())
        self.register_buffer("weights", torch.randn(2, 5, 5, dtype=torch.float64))

    def forward(self, x: torch.Tensor, y: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        graph = keyreduce.SparseGraph.from_edge_index(ids.T, x.shape[0], ids[:, 0] % 2, 2)
        product, table = (
            equivariant.TensorProduct.from_tensors(self.product()),
            equivariant.RadialTable.from_tensors(self.table()),
        )
        out = equivariant.convolve(graph, product, x, y, torch.cat([y, y[:, :1]], 1).cos())
        out = out + equivariant.convolve(graph, product, x, y, self.weights.flatten(1)[:, :8], True)
        out = out + equivariant.convolve_radial(graph, product, x, y, y[:, 0].sigmoid(), table)
        species = torch.arange(x.shape[0], device=x.device) % 2
        polynomial = equivariant.Polynomial.from_tensors(self.polynomial())
        return equivariant.contract(
            polynomial, out.unflatten(1, [5, 3]).tanh(), self.weights, species
        )


def layer_arguments(nodes, edges):
    x, y = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in ((nodes, 10), (edges, 7))
    )
    return x, y, torch.randint(nodes, (edges, 2))
