"""Gives NequIP the model modifier `enable_keyreduce`.

NequIP imports this module whenever it is imported itself, through the entry point
`nequip.extension`. The module therefore imports keyreduce only once the modifier is used.
"""

from typing import Any

from nequip.nn import GraphModel
from nequip.nn.model_modifier_utils import model_modifier


def enable_keyreduce(cls: type, model: Any, tabulate: bool = False) -> Any:
    """Accelerate the model with keyreduce, for training and inference."""
    import keyreduce

    return keyreduce.accelerate(model, tabulate)


# A modifier that is not persistent stays out of what `nequip-package` writes.
GraphModel.enable_keyreduce = model_modifier(persistent=False)(classmethod(enable_keyreduce))
