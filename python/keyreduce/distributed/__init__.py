"""Keyed reduction over the rows of several processes, on `torch.distributed`."""

from ._by_key import by_key

__all__ = ["by_key"]
