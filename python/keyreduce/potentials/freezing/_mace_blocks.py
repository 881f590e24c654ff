"""Reads one layer of a MACE: an interaction block, and the product block that follows it."""

from typing import Any

import torch
from torch import Tensor

from ..._guard import class_of
from ._contraction import add_contraction
from ._edges import add_convolution
from ._layers import Gate, add_affine, add_by_element, add_scaled, require_class
from ._program import Program, Value, columns_of
from ._radial import read_network

_PLAIN = "mace.RealAgnosticInteractionBlock", "mace.RealAgnosticDensityInteractionBlock"
_RESIDUAL = (
    "mace.RealAgnosticResidualInteractionBlock",
    "mace.RealAgnosticDensityResidualInteractionBlock",
)
_NON_LINEAR = "mace.RealAgnosticResidualNonLinearInteractionBlock"


def _mapped(program: Program, name: str, linear: Any, irreps: Any, source: Value) -> Value:
    """Add a linear layer with a new value of these `irreps`, and return that."""
    target = program.new_value(name, columns_of(irreps))
    add_affine(program, name, linear, source, target)
    return target


def _normalised(
    program: Program, name: str, block: Any, source: Value, elements: Any = None
) -> Value:
    """Divide by the density of neighbours, and return the result."""
    target = program.new_value(name, source.blocks)
    network = read_network(program, f"{name}.density_fn", block.density_fn, elements, True)
    offset, factor = (1.0, 1.0) if elements is None else (float(block.alpha), float(block.beta))
    program.add_layer(
        "density", input=source, output=target, network=network, offset=offset, factor=factor
    )
    return target


def _convolved(
    program: Program, name: str, block: Any, features: Value, factor: float, elements: Any = None
) -> Value:
    """Add the convolution of a block and the linear layer before it, and return the messages."""
    product = block.conv_tp
    require_class(f"{name}.conv_tp", product, "e3nn.TensorProduct")
    sources = _mapped(program, f"{name}.linear_up", block.linear_up, product.irreps_in1, features)
    network = read_network(program, f"{name}.conv_tp_weights", block.conv_tp_weights, elements)
    return add_convolution(program, f"{name}.conv_tp", product, network, sources, factor)


def _read_linear(
    program: Program, name: str, block: Any, attributes: Tensor, features: Value
) -> Value:
    has_density = "Density" in class_of(block)
    factor = 1.0 if has_density else 1 / float(block.avg_num_neighbors)
    messages = _convolved(program, name, block, features, factor)
    messages = _mapped(program, f"{name}.linear", block.linear, block.irreps_out, messages)
    if class_of(block) in _PLAIN:
        # MACE divides by the density first. In this order, the two linear layers can be folded.
        unmixed, messages = messages, program.new_value(name, messages.blocks)
        add_by_element(program, f"{name}.skip_tp", block.skip_tp, attributes, unmixed, messages)
    return _normalised(program, name, block, messages) if has_density else messages


def _read_non_linear(
    program: Program, name: str, block: Any, attributes: Tensor, features: Value
) -> Value:
    gate = Gate(program, f"{name}.equivariant_nonlin", block.equivariant_nonlin)
    # The input of a convolution may have no other reader, so the residual gets a copy of it.
    irreps = block.linear_res.irreps_in
    residual = _mapped(program, f"{name}.linear_up", block.linear_up, irreps, features)
    elements = block.source_embedding(attributes), block.target_embedding(attributes)
    messages = _convolved(program, name, block, features, 1.0, elements)
    mixed = program.new_value(name, gate.input.blocks)
    add_affine(program, f"{name}.linear_1", block.linear_1, messages, mixed)
    ones = torch.ones(len(attributes), dtype=torch.float64)
    add_scaled(program, ones, _normalised(program, name, block, mixed, elements), gate.input)
    add_affine(program, f"{name}.linear_res", block.linear_res, residual, gate.input)
    gated = gate.add(block.equivariant_nonlin)
    return _mapped(program, f"{name}.linear_2", block.linear_2, block.irreps_out, gated)


def read_layer(
    program: Program, model: Any, index: int, attributes: Tensor, features: Value
) -> Value:
    """Add an interaction and the product that follows it, and return their result."""
    name, block = f"interactions.{index}", model.interactions[index]
    product_name, product = f"products.{index}", model.products[index]
    require_class(name, block, *_PLAIN, *_RESIDUAL, _NON_LINEAR)
    require_class(product_name, product, "mace.EquivariantProductBasisBlock")
    result = program.new_value(product_name, columns_of(product.linear.irreps_out))
    skip_name = f"{name}.skip_tp"
    if product.use_sc and class_of(block) in _RESIDUAL:
        add_by_element(program, skip_name, block.skip_tp, attributes, features, result)
    if product.use_sc and class_of(block) == _NON_LINEAR:
        add_affine(program, skip_name, block.skip_tp, features, result)

    read = _read_non_linear if class_of(block) == _NON_LINEAR else _read_linear
    messages = read(program, name, block, attributes, features)
    is_agnostic = getattr(product, "use_agnostic_product", False)
    products = add_contraction(
        program,
        f"{product_name}.symmetric_contractions",
        product.symmetric_contractions,
        attributes.new_ones(1, 1) if is_agnostic else attributes,
        block.reshape,
        messages,
    )
    add_affine(program, f"{product_name}.linear", product.linear, products, result)
    return result
