"""Lets sevenn, mace-torch and e3nn run on a torch that has made TorchScript private.

They call `torch.jit.script` and its siblings, which torch 2.16 keeps only in private modules.
Import this module before them. keyreduce itself needs none of this, and never patches torch.
"""

import importlib

import torch

_HOMES = {
    "_script": ["script", "interface", "script_method"],
    "_trace": ["trace", "trace_module"],
    "_serialization": ["save", "load"],
    "_freeze": ["freeze"],
    "_async": ["fork", "wait"],
    "_fuser": ["set_fusion_strategy"],
}
for _home, _names in _HOMES.items():
    for _name in _names:
        if not hasattr(torch.jit, _name):
            setattr(torch.jit, _name, getattr(importlib.import_module(f"torch.jit.{_home}"), _name))

# e3nn 0.4.4, which mace-torch pins, keeps slices in the file of constants that it loads on import.
torch.serialization.add_safe_globals([slice])
