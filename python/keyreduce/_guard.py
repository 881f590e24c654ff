"""Decides whether a fast path may compute a module's result without calling the module.

That is right only for a package's own class, with nothing attached that a call would run. Users add
hooks and wrappers at any time, so a fast path asks anew at each call.
"""

from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any

import torch
from torch.nn import Module
from torch.nn.modules import module as every_module

# What the code that e3nn and MACE generate is called here, scripted or not, and what holds it.
_GENERATED = "torch.GraphModule"
_INNER_PARTS = (_GENERATED, "torch.ModuleList", "torch.ParameterList")
_COMPILED: Any = torch.ScriptModule, torch.jit.ScriptFunction


def package_of(definition: Any) -> str:
    """Return the package that defines a class or a function.

    A model from `torch.package` has its own copy of a package, such as `<torch_package_0>.nequip`.
    """
    if isinstance(definition, _COMPILED):
        return _package_named(definition.qualified_name.partition(".")[2])
    return _package_named(getattr(definition, "__module__", None) or "")


def _package_named(module_name: str) -> str:
    parts = module_name.split(".")
    return parts[1] if parts[0][1:].startswith("torch_package") else parts[0]


def class_of(module: Module) -> str:
    """Return the package and the name of a module's class, such as "e3nn.Linear".

    A scripted module counts as the class that it was compiled from.
    """
    if isinstance(module, torch.jit.ScriptModule):
        compiled: Any = module._c
        is_generated = ".fx.graph_module." in compiled.qualified_name
        name = compiled.qualified_name.rpartition(".")[2]
        return _GENERATED if is_generated else f"{package_of(compiled)}.{name}"
    if isinstance(module, torch.fx.GraphModule):
        return _GENERATED
    return f"{package_of(type(module))}.{type(module).__name__}"


def is_unmodified(module: Module) -> bool:
    """Return whether calling `module` runs the `forward` that its class came with, and no more."""
    has_hooks = (
        module._forward_pre_hooks
        or module._forward_hooks
        or module._backward_pre_hooks
        or module._backward_hooks
        or every_module._global_forward_pre_hooks
        or every_module._global_forward_hooks
        or every_module._global_backward_pre_hooks
        or every_module._global_backward_hooks
    )
    # A scripted module keeps its own compiled `forward` as an attribute.
    own = module.__dict__.get("forward")
    if own is not None:
        return not has_hooks and isinstance(own, torch.ScriptMethod)
    return not has_hooks and not _is_patched(type(module))


def _is_patched(kind: type) -> bool:
    """Return whether code outside a class's package has replaced the `forward` of the class."""
    for base in kind.__mro__:
        if "forward" in base.__dict__:
            forward = base.__dict__["forward"]
            # Unlike its `__module__`, the globals of a function survive `functools.wraps`.
            source = forward.__globals__.get("__name__") if type(forward) is FunctionType else None
            return source is not None and _package_named(source) not in (package_of(base), "torch")
    return False


def is_plain(module: Module, *classes: str) -> bool:
    """Return whether `module` is of one of these `classes`, and unmodified. Its children may be."""
    return class_of(module) in classes and is_unmodified(module)


def may_skip(module: Module, *classes: str, parts: Collection[str] = ()) -> bool:
    """Return whether `module` is plain, and so is everything within it.

    `parts` names the classes that belong within it, besides generated code and lists.
    """
    return is_plain(module, *classes) and all_within(
        module, lambda part: is_plain(part, *parts, *_INNER_PARTS)
    )


def all_within(module: Module, test: Callable[[Module], bool]) -> bool:
    """Return whether every module below `module` passes the `test`."""
    for _, child in module._modules.items():
        if child is not None and not (test(child) and all_within(child, test)):
            return False
    return True
