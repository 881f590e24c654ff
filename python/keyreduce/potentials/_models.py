"""Finds the models within whatever the user hands over."""

from torch.nn import Module

# The attributes in which the packages' ASE calculators, and ASE's sums of them, hold their parts.
_HOLDERS = ("model", "models", "calcs", "mixer")


def models_of(holder: object) -> list[Module]:
    """Return the modules that `holder` is or holds. It may be a list or an ASE calculator."""
    if isinstance(holder, Module):
        return [holder]
    if isinstance(holder, (list, tuple)):
        parts = list(holder)
    else:
        parts = [part for name, part in getattr(holder, "__dict__", {}).items() if name in _HOLDERS]
    return list(dict.fromkeys(model for part in parts for model in models_of(part)))
