"""Reads what depends on the edges: the harmonics, the convolutions and their radial functions."""

from collections.abc import Iterable
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module, Sequential

from ...equivariant._e3nn import table_of
from ...equivariant._spline import Spline, fit_spline, joined
from ._layers import Function, agree, require_agreement, require_class
from ._program import Exact, Program, RadialWeights, Value, columns_of, refuse

_MAX_DEGREE = 4
_MAX_INTERVALS = 1 << 13
# The spline is fitted in these ranges, in units of the cutoff. Each measures its errors against
# its own largest weight and slope. Those are far larger at short distances, where the forces are
# large too. Bessel functions are 0 / 0 at the distance 0, so the first range starts above it.
_RANGES = 1e-3, 0.12, 0.25, 0.5, 1.0


def read_harmonics(program: Program, name: str, function: Function, irreps: Iterable[Any]) -> None:
    """Describe each block of `function(vectors)` as homogeneous polynomials of its degree."""
    directions = torch.nn.functional.normalize(program.random(128, 3))
    vectors = 2 * program.random(16, 3)
    on_sphere, own = function(directions), function(vectors)
    normalize = agree(function(2 * directions), on_sphere)
    arguments = torch.nn.functional.normalize(vectors) if normalize else vectors
    blocks: list[dict[str, Any]] = []
    for columns in columns_of(irreps):
        degree = columns.shape[1] // 2
        if len(columns) != 1 or degree > _MAX_DEGREE or len(blocks) > _MAX_DEGREE:
            refuse(f"the layer '{name}' must give one block for each l up to 4, got {irreps}")
        powers = [(a, b, degree - a - b) for a in range(degree + 1) for b in range(degree + 1 - a)]
        exponents = torch.tensor(powers)
        design = (directions.unsqueeze(1) ** exponents).prod(2)
        fitted = torch.linalg.pinv(design) @ on_sphere[:, columns[0]]
        fitted = fitted.where(fitted.abs() > 1e-12 * fitted.abs().max(), 0)
        read = (arguments.unsqueeze(1) ** exponents).prod(2) @ fitted
        require_agreement(name, read, own[:, columns[0]], "spherical harmonics")
        coefficients = fitted.new_zeros(2 * degree + 1, degree + 1, degree + 1)
        coefficients[:, exponents[:, 0], exponents[:, 1]] = fitted.T
        blocks.append({"degree": degree, "coefficients": Exact(coefficients)})
    program.entries["harmonics"] = {"normalize": normalize, "blocks": blocks}


def _split_network(
    program: Program, name: str, embedding: Function, network: Module
) -> tuple[Function, Tensor]:
    """Return the last hidden layer of a radial network, and the matrix that follows it."""
    inner = getattr(network, "mlp", network)
    *first, last = inner if isinstance(inner, Sequential) else [inner]

    def hidden(shares: Tensor) -> Tensor:
        return Sequential(*first)(embedding(shares))  # type: ignore[no-any-return]

    shares = torch.linspace(0.1, 0.9, 9, dtype=torch.float64)
    matrix = last(torch.eye(hidden(shares).shape[1], dtype=torch.float64))
    own = network(embedding(shares))
    require_agreement(name, hidden(shares) @ matrix, own, "a network whose last layer is linear")
    return hidden, matrix


def add_convolution(
    program: Program,
    name: str,
    product: Any,
    embedding: Function,
    network: Module,
    source: Value,
    factor: float = 1.0,
) -> Value:
    """Add a convolution, and return its messages.

    Args:
        program, name: The potential, and the name of the layer.
        product: The `e3nn.o3.TensorProduct` of one edge.
        embedding, network: The weights are `network(embedding(length / cutoff))`.
        source: It must have the blocks of the product's first operand, and no other reader.
        factor: A factor on all messages.
    """
    require_class(name, product, "e3nn.TensorProduct")
    try:
        table = table_of(product)
    except ValueError as error:
        refuse(f"the layer '{name}' cannot be frozen: {error}")
    target = program.new_value(name, columns_of(product.irreps_out))
    # A value leaves out the blocks without channels.
    sources, targets = (
        [0, *accumulate(int(channels > 0) for channels, _ in blocks)]
        for blocks in (table.node_blocks, table.out_blocks)
    )
    paths = [
        {"from": sources[a], "harmonics": b, "to": targets[c], "coefficients": Exact(factor * one)}
        for (a, b, c), one in zip(table.paths, table.coefficients, strict=True)
    ]
    layer = program.add_layer("convolution", input=source, output=target, paths=paths)
    program.radial_weights.append(
        RadialWeights(layer, *_split_network(program, name, embedding, network))
    )
    return target


def _fit_range(program: Program, low: float, high: float, tolerance: float) -> Spline:
    """Fit the last hidden layers of all radial networks side by side."""
    layers = program.radial_weights
    shares = torch.linspace(low, high, 64, dtype=torch.float64)
    # The tolerance is a share of the largest weight, so each layer is scaled to the same size.
    sizes = [(one.hidden(shares) @ one.matrix).abs().max().item() or 1.0 for one in layers]
    matrix = torch.block_diag(*(one.matrix / size for one, size in zip(layers, sizes, strict=True)))

    def hidden(shares: Tensor) -> Tensor:
        return torch.cat([one.hidden(shares) for one in layers], 1)

    return fit_spline(hidden, low, high, tolerance, _MAX_INTERVALS, matrix, program.breaks)


def fit_tables(program: Program, tolerance: float) -> None:
    """Fit the weights of all convolutions on one set of knots.

    The evaluator then finds an edge's interval and basis functions once for all layers.
    """
    layers = program.radial_weights
    try:
        with torch.enable_grad():
            spline = joined([_fit_range(program, *ends, tolerance) for ends in pairwise(_RANGES)])
    except ValueError as error:
        refuse(f"the radial networks must be smooth. In units of the cutoff, {error}")
    program.entries["spline"] = {"knots": Exact(spline.knots), "basis": Exact(spline.basis)}
    rows = spline.rows[0].split([len(one.matrix) for one in layers], 1)
    for one, own in zip(layers, rows, strict=True):
        one.layer["table"] = own @ one.matrix
