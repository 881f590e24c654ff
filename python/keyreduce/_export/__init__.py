"""Exports a model together with its backward pass.

`torch.export` cannot record a call of `autograd.grad`, but `make_fx` can. So `make_fx` first turns
both passes into one graph of operators, and that graph is then exported.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._arguments import check_types
from ._checked_inputs import Checked, TracedSizes
from ._sizes import NAME, Model, check_no_size_is_small, check_sizes_vary
from ._small_sizes import CallLog, right_small_sizes
from ._state import frozen_and_restored


def export_with_gradients(
    model: Model,
    example_inputs: Sequence[Tensor],
    wrt: int | Sequence[int],
    dynamic_shapes: Any = None,
) -> "torch.export.ExportedProgram":
    """Export `model` as a program that also gives gradients, and needs no autograd. Python only.

    The program returns the model's output, and then the gradient of that output's sum for each
    position in `wrt`. It holds a frozen copy of the parameters, and is ready for AOTInductor.
    It takes any strides, and refuses the types and sizes at which it would not equal the model.

    Args:
        model: A module or function that takes tensors and returns one floating-point tensor.
        example_inputs: Its positional arguments. Only their shapes, types and devices are used.
        wrt: The positions of the inputs to differentiate by.
        dynamic_shapes: Which sizes may vary, as for `torch.export.export`. By default all may that
            the model lets vary, and an example that would freeze one of those is a `ValueError`.
    """
    check_types(
        "export_with_gradients", {"model": model, "example_inputs": example_inputs, "wrt": wrt}
    )
    positions = _checked_positions(wrt, example_inputs)
    with torch.inference_mode(False):
        # Copies hide the strides of the example, and whether two inputs share their memory.
        inputs = tuple(
            one.detach().clone(memory_format=torch.contiguous_format) for one in example_inputs
        )
        leaves = [one.detach().requires_grad_(at in positions) for at, one in enumerate(inputs)]
        if dynamic_shapes is None:
            check_no_size_is_small(inputs)
        shapes, calls = _per_input(dynamic_shapes, model, inputs), CallLog()
        traced = _trace(model, inputs, positions, calls)
        sizes = TracedSizes(traced)
        if dynamic_shapes is None:
            check_sizes_vary(model, leaves, sizes.shapes)
        least = sizes.least_of_varying(shapes)
        right = right_small_sizes(model, leaves, calls, sizes.shapes, least)
        checked = Checked(traced, sizes, list(least), right)
        program = _export(checked, inputs, shapes)
    if dynamic_shapes is None and checked.guards:
        conditions = " and ".join(map(sizes.in_words, checked.guards))
        warnings.warn(
            f"{NAME}: the model branches on a size, so the program accepts only inputs with "
            f"{conditions}",
            stacklevel=2,
        )
    return program


def _checked_positions(wrt: int | Sequence[int], inputs: Sequence[Tensor]) -> list[int]:
    positions = list(wrt) if isinstance(wrt, Sequence) else [wrt]
    if not positions or not all(0 <= position < len(inputs) for position in positions):
        raise ValueError(
            f"{NAME}: wrt must hold positions among the {len(inputs)} example_inputs, got {wrt}"
        )
    for position in positions:
        if not inputs[position].is_floating_point():
            raise TypeError(
                f"{NAME}: wrt must name floating-point inputs, but input {position} is "
                f"{inputs[position].dtype}"
            )
    return positions


def _with_gradients(
    model: Model, positions: list[int], calls: CallLog
) -> Callable[..., tuple[Tensor, ...]]:
    def both_passes(*inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            leaves = [
                one.detach().requires_grad_() if position in positions else one
                for position, one in enumerate(inputs)
            ]
            with calls:
                output = model(*leaves)
            if not isinstance(output, Tensor) or not output.is_floating_point():
                got = output.dtype if isinstance(output, Tensor) else type(output).__name__
                raise TypeError(f"{NAME}: model must return one floating-point tensor, got {got}")
            if not output.requires_grad:
                raise ValueError(f"{NAME}: the output depends on none of the inputs in wrt")
            wanted = [leaves[position] for position in positions]
            gradients = torch.autograd.grad(output.sum(), wanted, materialize_grads=True)
        return tuple(one.detach().contiguous() for one in (output, *gradients))

    return both_passes


def _trace(model: Model, inputs: Sequence[Tensor], positions: list[int], calls: CallLog) -> Module:
    """Return the graph of both passes, and list the calls of the forward pass in `calls`."""
    # These imports take a second, which `import keyreduce` should not pay.
    from torch.fx.experimental import _config
    from torch.fx.experimental.proxy_tensor import make_fx

    function = _with_gradients(model, positions, calls)
    # With duck shapes, sizes that are equal in the example would share one symbol.
    with frozen_and_restored(model), _config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        traced = make_fx(function, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*inputs)
    # The graph refers to the model's own tensors, which further training would change.
    for name in {node.target for node in traced.graph.find_nodes(op="get_attr")}:
        constant = getattr(traced, name)
        if isinstance(constant, Tensor):
            delattr(traced, name)
            traced.register_buffer(name, constant.detach().clone())
    return traced


def _export(
    module: Module, inputs: tuple[Tensor, ...], shapes: tuple[Any, ...]
) -> "torch.export.ExportedProgram":
    from torch._dynamo.exc import UserError, UserErrorType

    try:
        return torch.export.export(module, inputs, dynamic_shapes=(shapes,), strict=False)
    except UserError as error:
        if error.error_type != UserErrorType.CONSTRAINT_VIOLATION:
            raise
        raise ValueError(
            f"{NAME}: a size cannot vary as dynamic_shapes says. Pass an example in which the "
            f"varying sizes are at least 2 and differ, and avoid len(x) on them. {error}"
        ) from error


def _per_input(dynamic_shapes: Any, model: Model, inputs: Sequence[Tensor]) -> tuple[Any, ...]:
    """Return `dynamic_shapes` as a tuple with one entry for each input."""
    if dynamic_shapes is None:
        return tuple(dict.fromkeys(range(one.dim()), torch.export.Dim.AUTO) for one in inputs)
    if isinstance(dynamic_shapes, dict):
        signature = inspect.signature(model.forward if isinstance(model, Module) else model)
        names = list(signature.bind(*inputs).arguments)
        if set(names) != set(dynamic_shapes):
            raise ValueError(
                f"{NAME}: dynamic_shapes must have the keys {names}, got {list(dynamic_shapes)}"
            )
        dynamic_shapes = [dynamic_shapes[name] for name in names]
    if not isinstance(dynamic_shapes, (list, tuple)) or len(dynamic_shapes) != len(inputs):
        raise ValueError(
            f"{NAME}: dynamic_shapes must have an entry for each of the {len(inputs)} "
            f"example_inputs, got {dynamic_shapes!r}"
        )
    return tuple(dynamic_shapes)
