"""Exports a model together with its backward pass.

`torch.export` cannot record a call of `autograd.grad`, but `make_fx` can. So `make_fx` first turns
both passes into one graph of operators, and that graph is then exported.
"""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._arguments import check_types
from ._sizes import NAME, Model, check_no_size_is_small, check_sizes_vary, warn_of_bounds


def export_with_gradients(
    model: Model,
    example_inputs: Sequence[Tensor],
    wrt: int | Sequence[int],
    dynamic_shapes: Any = None,
) -> "torch.export.ExportedProgram":
    """Export `model` as a program that also gives gradients, and needs no autograd. Python only.

    The program returns the model's output, and then the gradient of that output's sum for each
    position in `wrt`. It holds a frozen copy of the parameters, and is ready for AOTInductor.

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
    with torch.inference_mode(False), _frozen_parameters(model):
        # Copies hide the strides of the example, and whether two inputs share their memory.
        inputs = tuple(
            one.detach().clone(memory_format=torch.contiguous_format) for one in example_inputs
        )
        if dynamic_shapes is None:
            check_no_size_is_small(inputs)
        traced, sizes = _trace(_with_gradients(model, positions), inputs)
        if dynamic_shapes is None:
            check_sizes_vary(model, inputs, sizes)
        shapes = _per_input(dynamic_shapes, model, inputs)
        program = _export(_Guarded(traced, sizes), inputs, shapes)
    if dynamic_shapes is None:
        warn_of_bounds(program)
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


@contextmanager
def _frozen_parameters(model: Model) -> Iterator[None]:
    parameters = model.parameters() if isinstance(model, Module) else []
    trained = [one for one in parameters if one.requires_grad]
    try:
        for parameter in trained:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def _with_gradients(model: Model, positions: list[int]) -> Callable[..., tuple[Tensor, ...]]:
    def both_passes(*inputs: Tensor) -> tuple[Tensor, ...]:
        with torch.enable_grad():
            leaves = [
                one.detach().requires_grad_() if position in positions else one
                for position, one in enumerate(inputs)
            ]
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


def _trace(
    function: Callable[..., Any], inputs: Sequence[Tensor]
) -> tuple[Module, list[torch.Size]]:
    """Return the graph of `function`, and the symbolic shapes that its inputs had."""
    # These imports take a second, which `import keyreduce` should not pay.
    from torch.fx.experimental import _config
    from torch.fx.experimental.proxy_tensor import make_fx

    # With duck shapes, sizes that are equal in the example would share one symbol.
    with _config.patch(use_duck_shape=False):  # type: ignore[attr-defined]
        traced = make_fx(function, tracing_mode="symbolic", _allow_non_fake_inputs=True)(*inputs)
    # The graph refers to the model's own tensors, which further training would change.
    for name in {node.target for node in traced.graph.find_nodes(op="get_attr")}:
        constant = getattr(traced, name)
        if isinstance(constant, Tensor):
            delattr(traced, name)
            traced.register_buffer(name, constant.detach().clone())
    return traced, [node.meta["val"].shape for node in traced.graph.find_nodes(op="placeholder")]


class _Guarded(Module):
    """A traced graph that tells `torch.export` what the trace assumed about the sizes.

    The graph has lost its Python. Of `x / len(x)` only a constant is left, and of a test such as
    `x.shape[0] > 5` only one branch, so export could not find those assumptions by itself.
    """

    def __init__(self, traced: Any, sizes: list[torch.Size]) -> None:
        super().__init__()
        self.traced = traced
        flat = [size for shape in sizes for size in shape]
        first_input = traced.graph.find_nodes(op="placeholder")[0].meta["val"]
        self.shape_env = first_input.fake_mode.shape_env
        self.guards = self.shape_env.produce_guards_expression(flat, ignore_static=False)

    def forward(self, *inputs: Tensor) -> Any:
        # Export records each comparison of symbolic sizes that is evaluated here.
        sizes = [size for one in inputs for size in one.shape]
        if self.guards and not self.shape_env.evaluate_guards_expression(self.guards, sizes):
            raise RuntimeError(f"{NAME}: the example does not have the sizes that it was traced at")
        return self.traced(*inputs)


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
