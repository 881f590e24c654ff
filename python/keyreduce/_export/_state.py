"""Undoes what a model does to itself while it is traced."""

import copy
import functools
import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from torch import Tensor
from torch.nn import Module


@contextmanager
def frozen_and_restored(model: Any) -> Iterator[None]:
    """Let no tensor of `model` require a gradient, and afterwards put its whole state back.

    A forward pass may count its calls, update running statistics, or fill a cache. During a trace,
    that would change real tensors, or leave tensors without data in the model.
    """
    parts = _parts_of(model)
    modules = {one for part in parts if isinstance(part, Module) for one in part.modules()}
    for module in modules:
        parts += [*module.parameters(False), *module.buffers(False), *vars(module).values()]
    with ExitStack() as stack:
        for module in modules:
            stack.enter_context(_attributes_restored(module))
        for tensor in {part for part in parts if isinstance(part, Tensor)}:
            stack.enter_context(_values_restored(tensor))
        yield


def _parts_of(model: Any) -> list[Any]:
    """Return the model itself, or the objects that it refers to if it is a function."""
    if inspect.ismethod(model):
        return _parts_of(model.__self__)
    if isinstance(model, functools.partial):
        return [*_parts_of(model.func), *model.args, *model.keywords.values()]
    if inspect.isfunction(model):
        names = inspect.getclosurevars(model)
        return [*names.nonlocals.values(), *names.globals.values()]
    return [model, *getattr(model, "__dict__", {}).values()]


@contextmanager
def _attributes_restored(module: Module) -> Iterator[None]:
    # torch keeps a module's parameters, buffers and submodules in dictionaries among these.
    attributes, saved = vars(module), dict(vars(module))
    for name, value in saved.items():
        if isinstance(value, (dict, list, set)):
            attributes[name] = copy.copy(value)
    try:
        yield
    finally:
        attributes.clear()
        attributes.update(saved)


@contextmanager
def _values_restored(tensor: Tensor) -> Iterator[None]:
    if tensor.is_inference() or not tensor.is_leaf:
        yield
        return
    saved, version, trained = tensor.detach().clone(), tensor._version, tensor.requires_grad
    tensor.requires_grad_(False)
    try:
        yield
    finally:
        if tensor._version != version:
            tensor.copy_(saved)
        tensor.requires_grad_(trained)
