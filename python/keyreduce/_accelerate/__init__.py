"""Replaces the slow layers of a SevenNet, NequIP or MACE model by fused ones, and puts them back.

Each package has one adapter in this folder, which is imported only when a model of it is seen.
"""

import importlib
import importlib.metadata
import logging
import warnings
from typing import NamedTuple, TypeVar

from torch.nn import Module

from .._arguments import check_class, check_types
from ._replacement import Replacement, Report

_Model = TypeVar("_Model", bound=Module)
_LOG = logging.getLogger("keyreduce")


class _Package(NamedTuple):
    models: str
    distribution: str
    tested_version: str

    def __str__(self) -> str:
        return f"{self.models} ({self.distribution} {self.tested_version})"


_PACKAGES = {
    "sevenn": _Package("SevenNet", "sevenn", "0.13"),
    "nequip": _Package("NequIP", "nequip", "0.19"),
    "mace": _Package("MACE", "mace-torch", "0.3.17"),
}


def accelerate(model: _Model, tabulate: bool = False) -> _Model:
    """Make a SevenNet, NequIP or MACE model faster, in place, and give it back. Python only.

    Its results stay the same, to rounding. Its parameters stay the same objects, and its
    `state_dict` keeps its keys and shapes. What was replaced is logged to the logger "keyreduce".
    A layer that is recognised, but must be left as it is, draws a warning with the reason.

    Args:
        model: The model, or any module that holds it. It must not be scripted or compiled yet.
        tabulate: Whether to replace the radial networks by radial tables, for simulation. A layer
            in training mode whose radial parameters need gradients still takes the exact path.
    """
    check_class("accelerate", "model", model, Module)
    check_types("accelerate", {"tabulate": tabulate})
    present = {one.tabulate for one in model.modules() if isinstance(one, Replacement)}
    if present == {tabulate}:
        return model
    restore(model)
    owners = {kind.__module__.split(".")[0] for one in model.modules() for kind in type(one).mro()}
    report = Report(model, tabulate)
    try:
        for name in sorted(owners & _PACKAGES.keys()):
            _apply_adapter(name, model, report)
    except BaseException:
        restore(model)
        raise
    if not report.fused:
        restore(model)
        raise ValueError(
            f"keyreduce.accelerate: found nothing to replace in this {type(model).__name__}. It "
            f"supports {', '.join(map(str, _PACKAGES.values()))}, before they are scripted or "
            f"compiled.{''.join(f' {note}' for note in report.notes)}"
        )
    for note in report.notes:
        warnings.warn(f"keyreduce.accelerate: {note}", stacklevel=2)
    _LOG.info("accelerate replaced %s", ", ".join(report.replaced))
    return model


def _apply_adapter(name: str, model: Module, report: Report) -> None:
    package = _PACKAGES[name]
    installed = importlib.metadata.version(package.distribution)
    report.versions = f"{package.distribution} {installed} is installed, and {package} was tested"
    try:
        adapter = importlib.import_module(f"._{name}", __name__)
    except ImportError as error:
        report.notes.append(f"Its layers are not recognised ({error}): {report.versions}.")
    else:
        adapter.replace_layers(model, report)


def restore(model: _Model) -> _Model:
    """Undo `accelerate`, in place, and give the model back. It keeps its current parameters."""
    check_class("restore", "model", model, Module)
    for module in list(model.modules()):
        if isinstance(module, Replacement):
            module.undo()
    return model
