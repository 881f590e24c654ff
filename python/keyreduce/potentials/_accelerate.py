"""Replaces the slow layers of a SevenNet, NequIP or MACE model by fused ones, and back."""

import logging
import warnings
from typing import TypeVar
from weakref import WeakSet

from torch.nn import Module

from .._arguments import check_types
from . import _mace, _nequip, _sevenn
from ._models import models_of
from ._replacement import TESTED, LayerReplacer, Replacement

_Holder = TypeVar("_Holder")
# The modules that have been accelerated or restored. `keyreduce run` leaves those as they are.
CHOSEN: WeakSet[Module] = WeakSet()


def accelerate(model: _Holder, tabulate: bool = False) -> _Holder:
    """Make a SevenNet, NequIP or MACE model faster, in place, and give it back. Python only.

    Its results stay the same, to rounding. Its parameters stay the same objects, and its
    `state_dict` keeps its keys and shapes. What was replaced is logged to the logger "keyreduce".
    A layer that is recognised, but must be left as it is, draws a warning with the reason.

    Args:
        model: The model, or a module, an ASE calculator or a list that holds any number of models.
            They must not be scripted yet.
        tabulate: Whether to replace the radial networks by radial tables, for simulation. A layer
            in training mode whose radial parameters need gradients still runs its network.
    """
    roots = _roots_of("accelerate", model)
    check_types("accelerate", {"tabulate": tabulate})
    replacers = [LayerReplacer(root) for root in roots]
    try:
        for root, replacer in zip(roots, replacers, strict=True):
            restore(root)
            for family in _sevenn, _nequip, _mace:
                family.replace_layers(root, replacer, tabulate)
            if not replacer.has_fused:
                restore(root)
    except BaseException:
        restore(roots)
        raise
    notes = [note for replacer in replacers for note in replacer.notes]
    if not any(replacer.has_fused for replacer in replacers):
        raise ValueError(
            f"keyreduce.accelerate: found nothing to replace in this {type(model).__name__}. It "
            f"supports {', '.join(map(str, TESTED.values()))}, before they are scripted. For "
            "another model, such as Allegro or your own, build its layers on "
            f"keyreduce.equivariant.{''.join(f' {note}' for note in notes)}"
        )
    for root, replacer in zip(roots, replacers, strict=True):
        if replacer.has_fused:
            logging.getLogger("keyreduce").info("accelerate replaced %s", ", ".join(replacer.done))
        else:
            notes.append(f"found nothing to replace in a {type(root).__name__}.")
    for note in notes:
        warnings.warn(f"keyreduce.accelerate: {note}", stacklevel=2)
    return model


def restore(model: _Holder) -> _Holder:
    """Undo `accelerate`, in place, and give the model back. It keeps its current parameters."""
    for root in _roots_of("restore", model):
        CHOSEN.update(root.modules())
        for module in list(root.modules()):
            if isinstance(module, Replacement):
                module.become_stock()
    return model


def _roots_of(function: str, holder: object) -> list[Module]:
    roots = models_of(holder)
    if not roots:
        raise TypeError(
            f"keyreduce.{function}: model must be a torch.nn.Module, or an ASE calculator or a "
            f"list that holds one, got {type(holder).__name__}"
        )
    return roots
