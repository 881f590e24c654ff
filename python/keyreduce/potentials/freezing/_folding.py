"""Folds what is constant into the weights: the embedding, and linear layers that follow others."""

from typing import Any

from torch import Tensor

from ._program import Program, Value

Layer = dict[str, Any]


def _is(layer: Layer, field: str, value: Value) -> bool:
    return field in layer and layer[field].number == value.number


def _cost_of(layers: list[Layer]) -> int:
    """Return the multiply-adds per atom."""
    return sum(
        layer["input"].blocks[part["from"]].shape[1] * part["weights"][0].numel()
        for layer in layers
        if layer["kind"] == "linear"
        for part in layer["parts"]
    )


def _composed(first: Layer, second: Layer) -> list[Layer]:
    """Return layers that do the linear layer `second` to what `first` writes."""
    if first["kind"] == "embedding":
        rows = first["rows"].unsqueeze(1)
        own = first | {"output": second["output"]}
        return [
            own | {"block": part["to"], "rows": (rows @ part["weights"]).squeeze(1)}
            for part in second["parts"]
            if part["from"] == first["block"]
        ]
    products: dict[tuple[int, int], Tensor] = {}
    for one in first["parts"]:
        for other in (part for part in second["parts"] if part["from"] == one["to"]):
            key = one["from"], other["to"]
            products[key] = products.get(key, 0) + one["weights"] @ other["weights"]
    parts = [{"from": a, "to": b, "weights": weights} for (a, b), weights in products.items()]
    by_element = first["by_element"] or second["by_element"]
    return [first | {"output": second["output"], "by_element": by_element, "parts": parts}]


def _without(value: Value, layers: list[Layer]) -> list[Layer]:
    """Return layers that skip `value` if that is possible and cheaper, and else the same ones."""
    writers = [layer for layer in layers if _is(layer, "output", value)]
    readers = [layer for layer in layers if _is(layer, "input", value)]
    if {layer["kind"] for layer in readers} != {"linear"} or not all(
        layer["kind"] in ("linear", "embedding") for layer in writers
    ):
        return layers
    replacements = {id(layer): list[Layer]() for layer in readers}
    for writer in writers:
        products = [_composed(writer, reader) for reader in readers]
        # Each value must keep a writer.
        if not all(products) and len(writers) == 1:
            return layers
        replacements[id(writer)] = [layer for some in products for layer in some]
    folded = [new for layer in layers for new in replacements.get(id(layer), [layer])]
    return folded if _cost_of(folded) < _cost_of(layers) else layers


def fold(program: Program) -> None:
    """Replace the layers by fewer that compute the same."""
    for value in program.values:
        program.layers = _without(value, program.layers)
    # A constant is added only once its value is needed, so that the value is not stored before.
    waiting: list[Layer] = []
    layers, program.layers = program.layers, []
    for layer in layers:
        if layer["kind"] == "embedding":
            waiting.append(layer)
            continue
        is_due = [
            _is(layer, "input", one["output"]) or _is(layer, "output", one["output"])
            for one in waiting
        ]
        program.layers += [one for one, due in zip(waiting, is_due, strict=True) if due] + [layer]
        waiting = [one for one, due in zip(waiting, is_due, strict=True) if not due]
    program.layers += waiting
