"""Aggregations and fused layers for PyTorch Geometric, under its own names and arguments.

Each class derives from PyG's class of the same name, so it has the same parameters and loads the
same `state_dict`. Python only.
"""

try:
    import torch_geometric as _torch_geometric  # noqa: F401
except ModuleNotFoundError as _error:
    if _error.name != "torch_geometric":
        raise
    raise ImportError("keyreduce.pyg needs `pip install torch_geometric`") from _error

from ._aggregations import (
    DegreeScalerAggregation,
    MaxAggregation,
    MeanAggregation,
    MinAggregation,
    MulAggregation,
    MultiAggregation,
    PowerMeanAggregation,
    SoftmaxAggregation,
    StdAggregation,
    SumAggregation,
    VarAggregation,
)
from ._gat import GATConv
from ._gcn import GCNConv
from ._pna import PNAConv
from ._rgcn import RGCNConv

__all__ = [
    "DegreeScalerAggregation",
    "GATConv",
    "GCNConv",
    "MaxAggregation",
    "MeanAggregation",
    "MinAggregation",
    "MulAggregation",
    "MultiAggregation",
    "PNAConv",
    "PowerMeanAggregation",
    "RGCNConv",
    "SoftmaxAggregation",
    "StdAggregation",
    "SumAggregation",
    "VarAggregation",
]
