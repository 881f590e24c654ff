"""Reads the harmonics of the edges, and the convolutions."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any

import torch

from ...equivariant._e3nn import table_of
from ._layers import Function, agree, require_agreement, require_class
from ._program import Exact, Program, Value, columns_of, refuse

_MAX_DEGREE = 4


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


def add_convolution(
    program: Program,
    name: str,
    product: Any,
    network: dict[str, Any],
    source: Value,
    factor: float = 1.0,
) -> Value:
    """Add a convolution, and return its messages.

    Args:
        program, name: The potential, and the name of the layer.
        product: The `e3nn.o3.TensorProduct` of one edge.
        network: What `read_network` gave for the network of the weights.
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
    program.add_layer("convolution", input=source, output=target, paths=paths, network=network)
    return target
