"""Accelerates every model of a process, for `keyreduce run`.

A model is accelerated when it is first called. By then its package has loaded its weights, added
LoRA and chosen its device, in whichever way this version of the package does so. The classes of
models are recognised as they are defined, which also finds those that a `.nequip.zip` brings along.
"""

import functools
import sys
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from .._guard import class_of, package_of
from .._torchscript import enable_torchscript
from ._accelerate import CHOSEN, accelerate, restore
from ._replacement import TESTED, Replacement

_MACE_MODULES = "mace.modules.models", "mace.modules.extensions"
# Only their packages' deployment commands script these. MACE's training scripts the bare model.
_DEPLOYED = "sevenn.AtomGraphSequential", "mace.LAMMPS_MACE"


def _is_model(kind: type) -> bool:
    if kind.__module__ in _MACE_MODULES:
        return "MACE" in kind.__name__
    name = f"{package_of(kind)}.{kind.__name__}"
    return name in ("sevenn.AtomGraphSequential", "nequip.GraphModel")


def _is_nequip_compiling() -> bool:
    workflow = sys.modules.get("nequip.scripts._workflow_utils")
    return workflow is not None and workflow.get_workflow_state() == "compile"


class Automatic:
    """The changes to one process.

    Args:
        tabulate: Whether models get radial tables.
        report: Takes a line that says what was replaced in a model.
        warn: Takes a line that says why a model stays as it is.
    """

    def __init__(
        self, tabulate: bool, report: Callable[[str], None], warn: Callable[[str], None]
    ) -> None:
        self._tabulate, self._report, self._warn = tabulate, report, warn
        self._lock = threading.RLock()
        self._scripts_through_us = False

    def start(self) -> None:
        """Watch the classes that are defined from now on."""
        enable_torchscript()
        Replacement.is_pickled_as_stock = True
        earlier: Any = vars(Module).get("__init_subclass__")

        def init_subclass(kind: type[Module], /, **options: Any) -> None:
            if earlier is None:
                super(Module, kind).__init_subclass__(**options)
            else:
                earlier.__func__(kind, **options)
            if _is_model(kind) and not issubclass(kind, Replacement):
                self._watch(kind)

        Module.__init_subclass__ = classmethod(init_subclass)  # type: ignore[assignment,method-assign]

    def _watch(self, kind: Any) -> None:
        call = kind.__call__

        def accelerate_and_call(model: Module, *args: Any, **kwargs: Any) -> Any:
            if not torch.compiler.is_dynamo_compiling():
                self._accelerate_once(model)
            return call(model, *args, **kwargs)

        kind.__call__ = accelerate_and_call
        if package_of(kind) == "nequip" and "metadata" in vars(kind):
            kind.metadata = property(self._before_metadata(kind.metadata.fget))
        # All three packages import this module before they define a model.
        if not self._scripts_through_us and (jit := sys.modules.get("e3nn.util.jit")):
            jit.compile = self._before_scripting(jit.compile)  # type: ignore[attr-defined]
            self._scripts_through_us = True

    def _before_metadata(self, read: Callable[[Module], Any]) -> Callable[[Module], Any]:
        """`nequip-compile` reads from the metadata which libraries the compiled model will need."""

        @functools.wraps(read)
        def metadata(model: Module) -> Any:
            if _is_nequip_compiling():
                self._accelerate_to_deploy(model)
            return read(model)

        return metadata

    def _before_scripting(self, script: Callable[..., Any]) -> Callable[..., Any]:
        """e3nn's `compile` scripts a module's children first, by calling itself."""
        within = threading.local()

        @functools.wraps(script)
        def compile_module(mod: Module, *args: Any, **kwargs: Any) -> Any:
            if getattr(within, "is_scripting", False):
                return script(mod, *args, **kwargs)
            if class_of(mod) in _DEPLOYED:
                self._accelerate_to_deploy(mod)
            elif _is_model(type(mod)):
                restore(mod)
            within.is_scripting = True
            try:
                return script(mod, *args, **kwargs)
            finally:
                within.is_scripting = False

        return compile_module

    def _accelerate_to_deploy(self, model: Module) -> None:
        if self._tabulate:
            # A stored program uses its tables only while its parameters need no gradients.
            model.eval().requires_grad_(False)
        self._accelerate_once(model)

    def _accelerate_once(self, model: Module) -> None:
        with self._lock:
            if model in CHOSEN:
                return
            CHOSEN.add(model)
            # A copy of an accelerated model is accelerated already.
            if not _replaced_layers(model):
                try:
                    with torch.inference_mode(False):
                        accelerate(model, self._tabulate)
                except ValueError as error:
                    self._warn(str(error))
                    return
            layers = _replaced_layers(model)
            counts = Counter(type(layer).__name__ for layer in layers)
            self._report(
                f"accelerated a {TESTED[package_of(type(layers[0]))].models}"
                f"{' with radial tables' if self._tabulate else ''}, by replacing "
                + ", ".join(f"{count} {name}" for name, count in counts.items())
            )


def _replaced_layers(model: Module) -> list[Module]:
    return [one for one in model.modules() if isinstance(one, Replacement) and one.is_fused]
