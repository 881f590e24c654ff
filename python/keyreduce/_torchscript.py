"""Lets packages that rely on TorchScript run on a torch that has made it private."""

import importlib

import torch

# The private module of `torch.jit` that holds each name.
_HOMES = {
    "_script": ["script", "interface", "script_method"],
    "_trace": ["trace", "trace_module"],
    "_serialization": ["save", "load"],
    "_freeze": ["freeze"],
    "_async": ["fork", "wait"],
    "_fuser": ["set_fusion_strategy"],
}


def enable_torchscript() -> None:
    """Put back `torch.jit.script` and the other public names that torch 2.16 took away.

    Call it before you import sevenn, mace-torch or PyG. Names that torch still has are left alone.
    It also lets `torch.load` read slices, which the e3nn of mace-torch loads when it is imported.
    """
    for home, names in _HOMES.items():
        for name in names:
            if not hasattr(torch.jit, name):
                setattr(
                    torch.jit, name, getattr(importlib.import_module(f"torch.jit.{home}"), name)
                )
    torch.serialization.add_safe_globals([slice])
