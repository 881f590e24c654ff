"""Loads the pickles of accelerated models that version 0.2.0 wrote.

They name classes in the package `keyreduce._accelerate`, which this module stands in for. Each old
layer becomes the stock layer again as it is loaded, and is then replaced as today.
"""

import importlib
import sys
from typing import Any

from torch.nn import Module

from .potentials._accelerate import accelerate
from .potentials._replacement import replace_loaded

_STOCK_CLASSES = {
    "Convolution": "sevenn.nn.convolution.IrrepsConvolution",
    "Scatter": "nequip.nn._tp_scatter_base.TensorProductScatter",
    "Block": "nequip.nn.InteractionBlock",
    "Layer": "nequip.nn.ConvNetLayer",
    "MACE": "mace.modules.MACE",
    "ScaleShiftMACE": "mace.modules.ScaleShiftMACE",
    "RadialEmbedding": "mace.modules.RadialEmbeddingBlock",
    "Contraction": "mace.modules.symmetric_contraction.SymmetricContraction",
    "FusedProduct": "e3nn.o3.TensorProduct",
    "AttentionInteraction": "mace.modules.RealAgnosticAttResidualInteractionBlock",
    "NonLinearInteraction": "mace.modules.RealAgnosticResidualNonLinearInteractionBlock",
    **{
        f"{kind}Interaction": f"mace.modules.RealAgnostic{kind}InteractionBlock"
        for kind in ("", "Residual", "Density", "DensityResidual")
    },
}
# The classes of what was added to a layer, and its hook. They are loaded, and then dropped.
_ADDITIONS = "FusedConvolution", "Constants", "Reference", "Tabulation", "_Radial", "_after_loading"
_MODULES = "sevenn nequip mace mace_contraction convolution replacement tables"


class _Addition(Module):
    pass


class _SevenNetModel(Module):
    """A model whose own state follows that of its layers. It is accelerated once it is whole."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__class__, tabulate = vars(self).pop("_pending")
        self.__setstate__(state)
        accelerate(self, tabulate)


class _Layer(Module):
    def __setstate__(self: Any, state: dict[str, Any]) -> None:
        kind = type(self).__name__
        module, _, name = _STOCK_CLASSES[kind].rpartition(".")
        names, hook = state.pop("_additions").target
        del state["_load_state_dict_post_hooks"][hook]
        added = {one: (state if one in state else state["_modules"]).pop(one) for one in names}
        self.__class__ = getattr(importlib.import_module(module), name)
        self.__setstate__(state)
        tabulate = added["tabulate"]
        model = added["model"].target if kind == "Convolution" else None
        if model is not None and "_modules" not in vars(model):
            vars(model).setdefault("_pending", (type(model), tabulate))
            model.__class__ = _SevenNetModel
        elif kind.endswith("MACE"):
            accelerate(self, tabulate)
        elif kind == "Block":
            # The first of these modules turns a length into a share of the cutoff.
            embedding = tuple(added["embedding"].target or ())[1:] if tabulate else ()
            for part in embedding:
                replace_loaded(part)
            self.tp_scatter.become_stock()
            replace_loaded(self.tp_scatter, embedding=embedding)
            replace_loaded(self)
        elif kind not in ("RadialEmbedding", "FusedProduct"):
            replace_loaded(self)


globals().update({name: type(name, (_Layer,), {}) for name in _STOCK_CLASSES})
globals().update(dict.fromkeys(_ADDITIONS, _Addition))
sys.modules.update({f"{__name__}._{name}": sys.modules[__name__] for name in _MODULES.split()})
