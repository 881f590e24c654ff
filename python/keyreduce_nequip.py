"""Gives NequIP the model modifier `enable_keyreduce`.

NequIP imports this module whenever it is imported itself, through the entry point
`nequip.extension`. The module therefore imports keyreduce only once the modifier is used.
"""

from contextlib import suppress
from importlib.metadata import version
from typing import Any

# Some versions of NequIP read this from every extension.
__version__ = version("keyreduce")


def enable_keyreduce(cls: type, model: Any, tabulate: bool = False) -> Any:
    """Accelerate the model with keyreduce, for training and inference."""
    import keyreduce

    return keyreduce.accelerate(model, tabulate)


# A NequIP from before its modifiers must still be importable beside keyreduce.
with suppress(ImportError):
    from nequip.nn import GraphModel
    from nequip.nn.model_modifier_utils import model_modifier

    # A modifier that is not persistent stays out of what `nequip-package` writes.
    GraphModel.enable_keyreduce = model_modifier(persistent=False)(classmethod(enable_keyreduce))
