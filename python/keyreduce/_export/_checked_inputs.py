"""Makes an exported program check its own inputs, in a way that survives AOTInductor."""

import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from ._sizes import NAME


class TracedSizes:
    """What a trace assumed about the shapes of its inputs.

    Attributes:
        shapes: The symbolic shape of each input.
        places: For each symbol, the input and the dimension that it is the size of.
        guards: The conditions on the symbols that the shapes do not express already.
    """

    def __init__(self, traced: Any) -> None:
        inputs = [node.meta["val"] for node in traced.graph.find_nodes(op="placeholder")]
        self.shape_env = inputs[0].fake_mode.shape_env
        self.shapes: list[torch.Size] = [one.shape for one in inputs]
        self.places: dict[Any, tuple[int, int]] = {}
        for position, one in enumerate(inputs):
            for dim, size in enumerate(one.shape):
                if isinstance(size, torch.SymInt) and size.node.expr.is_Symbol:
                    self.places.setdefault(size.node.expr, (position, dim))
        guards = (self.shape_env.replace(guard.expr) for guard in self.shape_env.guards)
        self.guards = list(dict.fromkeys(guard for guard in guards if guard.free_symbols))

    def least_of_varying(self, dynamic_shapes: Sequence[Any]) -> dict[Any, int]:
        """Return the symbols that `dynamic_shapes` lets vary, each with its least value."""
        least = {}
        for symbol, (position, dim) in self.places.items():
            given = dynamic_shapes[position] or {}
            size = (given if isinstance(given, dict) else dict(enumerate(given))).get(dim)
            if not (size is None or isinstance(size, int) or size == torch.export.Dim.STATIC):
                least[symbol] = int(self.shape_env.var_to_range[symbol].lower)
        return least

    def in_words(self, expression: Any) -> str:
        """Write a symbol or a condition as Python, in terms of the shapes of the inputs."""
        from torch.utils._sympy.printers import PythonPrinter

        names = {str(s): f"inputs[{i}].shape[{dim}]" for s, (i, dim) in self.places.items()}
        text = PythonPrinter().doprint(expression)
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), text)


class Checked(Module):
    """A traced graph that refuses the inputs for which it would be wrong.

    The graph has lost its Python. Of `x / len(x)` only a constant is left, and of a test such as
    `x.shape[0] > 5` only one branch, so export could not find those assumptions by itself.

    Args:
        traced, sizes: The graph, and what it assumes.
        symbols: The symbols that may vary.
        right: The values of `min(symbol, 2)` for them at which the graph is right.
    """

    def __init__(
        self, traced: Module, sizes: TracedSizes, symbols: list[Any], right: list[tuple[int, ...]]
    ) -> None:
        super().__init__()
        self.traced, self.sizes, self.symbols, self.right = traced, sizes, symbols, right
        flat = [size for shape in sizes.shapes for size in shape]
        self.assumed = sizes.shape_env.produce_guards_expression(flat, ignore_static=False)
        self.guards = [guard for guard in sizes.guards if guard.free_symbols & set(symbols)]

    def forward(self, *inputs: Tensor) -> Any:
        # Export records each comparison of symbolic sizes that is evaluated here.
        flat = [size for one in inputs for size in one.shape]
        if self.assumed and not self.sizes.shape_env.evaluate_guards_expression(self.assumed, flat):
            raise RuntimeError(f"{NAME}: the example does not have the sizes that it was traced at")
        condition, requirement = self._condition(inputs), self._requirement()
        return self.traced(
            *(
                _program_input(one, f"input {position}", condition, requirement)
                for position, one in enumerate(inputs)
            )
        )

    def _condition(self, inputs: Sequence[Tensor]) -> Tensor | None:
        """Return a tensor that says whether the graph is right at the sizes of `inputs`."""
        from torch.utils._sympy.interp import sympy_interp
        from torch.utils._sympy.reference import TensorReferenceAnalysis

        # torch's own class lacks these operations.
        missing = {
            "mod": torch.remainder,
            "python_mod": torch.remainder,
            "int_truediv": lambda a, b: a.double() / b.double(),
        }
        on_tensors = type("OnTensors", (TensorReferenceAnalysis,), missing)
        if not self.guards and len(self.right) == 3 ** len(self.symbols):
            return None
        # The compiler takes the conditions for granted, and would drop any test of the sizes
        # themselves. It knows nothing of the values that an operator returns.
        places = self.sizes.places
        known = [
            torch.full((), inputs[i].shape[dim], dtype=torch.long, device="cpu")
            for i, dim in places.values()
        ]
        values = dict(
            zip(places, _program_input(torch.stack(known), "sizes").unbind(), strict=True)
        )
        capped = torch.stack([values[symbol] for symbol in self.symbols]).clamp(max=2)
        condition = (capped == torch.tensor(self.right, device="cpu")).all(1).any()
        for guard in self.guards:
            condition = condition & sympy_interp(on_tensors, values, guard)
        return condition

    def _requirement(self) -> str:
        """Say in words what `_condition` tests."""
        parts = [self.sizes.in_words(guard) for guard in self.guards]
        everything = 3 ** len(self.symbols)
        for place, symbol in enumerate(self.symbols):
            occurring = {sizes[place] for sizes in self.right}
            parts += [f"{self.sizes.in_words(symbol)} != {n}" for n in (0, 1) if n not in occurring]
            everything = everything // 3 * len(occurring)
        if len(self.right) < everything:
            parts.append("certain sizes are not 0 or 1 together")
        return f"the program equals the model only if {' and '.join(parts)}"


def _program_input(
    tensor: Tensor, name: str, condition: Tensor | None = None, requirement: str = ""
) -> Tensor:
    label = f"The exported program's {name}"
    checked: Tensor = torch.ops.reduce._program_input(
        tensor, tensor.dtype, tensor.shape, label, condition, requirement, device=tensor.device
    )
    return checked
