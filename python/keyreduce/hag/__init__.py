"""Aggregation that combines shared neighbours once, through extra nodes."""

from ._hag import Hag, aggregate, build

__all__ = ["Hag", "aggregate", "build"]
