"""PyG's aggregations, computed by keyreduce's reductions. Any layer takes them as `aggr=`."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch_geometric import Index
from torch_geometric.nn import aggr as original
from torch_geometric.nn.resolver import aggregation_resolver

from .._guard import is_plain, is_unmodified
from .._plan import Plan
from .._reductions import by_index, by_offsets

# PyG's standard deviation is 0, and has no gradient, up to this value.
LEAST_STD = math.sqrt(1e-5)


def thresholded(std: Tensor) -> Tensor:
    """Turn a standard deviation into PyG's, which sets small values to 0."""
    return functional.threshold(std, LEAST_STD, 0.0)


def _ordinary(ids: Tensor) -> Tensor:
    """Strip the class `Index`, which the rows of an `EdgeIndex` have."""
    if not torch.jit.is_scripting():
        if isinstance(ids, Index):
            ids = ids.as_tensor()
    return ids


def _groups(index: Tensor, dim_size: int | None) -> int:
    """Return the number of groups. PyG fills it in, except under TorchScript."""
    if dim_size is not None:
        return dim_size
    return int(index.max()) + 1 if index.numel() > 0 else 0


def _plan_of(index: Tensor | None, ptr: Tensor | None, dim_size: int | None) -> Plan:
    """Group the rows by `index`, or else by `ptr`."""
    if index is None:
        assert ptr is not None
        return Plan.from_offsets(_ordinary(ptr))
    return Plan.from_index(_ordinary(index), _groups(index, dim_size))


def reduce_as_pyg(
    x: Tensor, index: Tensor | None, ptr: Tensor | None, dim_size: int | None, dim: int, name: str
) -> Tensor:
    """Reduce `x` along `dim`, with PyG's names for the ops and its types of results."""
    op = {"add": "sum", "mul": "prod"}.get(name, name)
    empty = 1 if op == "prod" else 0
    if op in ("mean", "var", "std") and not x.is_floating_point():
        x = x * 1.0  # The result has the default floating-point type.
    rows = x.movedim(dim, 0)
    if index is None:
        assert ptr is not None
        out = by_offsets(rows, _ordinary(ptr), op, empty)
    else:
        out = by_index(rows, _ordinary(index), _groups(index, dim_size), op, empty)
    # PyG's layers call `view` on the result, so it must be contiguous.
    return out.to(x.dtype).movedim(0, dim).contiguous()


class _Reducing:
    """Replaces the method through which PyG's aggregations reduce."""

    def reduce(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
        reduce: str = "sum",
    ) -> Tensor:
        return reduce_as_pyg(x, index, ptr, dim_size, dim, reduce)


class SumAggregation(_Reducing, original.SumAggregation):
    """The sum of each group."""


class MeanAggregation(_Reducing, original.MeanAggregation):
    """The mean of each group. An empty group gets 0."""


class MaxAggregation(_Reducing, original.MaxAggregation):
    """The maximum of each group. An empty group gets 0, and tied rows share the gradient."""


class MinAggregation(_Reducing, original.MinAggregation):
    """The minimum of each group. An empty group gets 0, and tied rows share the gradient."""


class MulAggregation(_Reducing, original.MulAggregation):
    """The product of each group. An empty group gets 1."""


class PowerMeanAggregation(_Reducing, original.PowerMeanAggregation):
    """`mean(x ** p) ** (1 / p)` of each group, where `p` may be learned."""


class VarAggregation(_Reducing, original.VarAggregation):
    """The variance of each group, which divides by the number of rows."""

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        if not self.semi_grad:
            return self.reduce(x, index, ptr, dim_size, dim, "var")
        # The semi-gradient is that of mean(x²) - mean(x)², with the first term held constant.
        mean = self.reduce(x, index, ptr, dim_size, dim, "mean")
        return self.reduce(x.detach().square(), index, ptr, dim_size, dim, "mean") - mean * mean


class StdAggregation(original.StdAggregation):
    """The standard deviation of each group. As in PyG, it is 0 up to a variance of 1e-5."""

    def __init__(self, semi_grad: bool = False) -> None:
        super().__init__(semi_grad)
        self.var_aggr = VarAggregation(semi_grad)


class SoftmaxAggregation(_Reducing, original.SoftmaxAggregation):
    """`sum(softmax(t * x) * x)` of each group, where `t` may be learned."""

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        if self.channels != 1:
            self.assert_two_dimensional_input(x, dim)
        plan, rows = _plan_of(index, ptr, dim_size), x.movedim(dim, 0)
        t, scores = self.t, rows
        if isinstance(t, Tensor) or t != 1:
            scores = rows * t
        weights = plan.softmax(scores.detach() if self.semi_grad else scores)
        return plan.reduce(rows * weights)[0].movedim(0, dim).contiguous()


_OPS = {
    SumAggregation: "sum",
    MeanAggregation: "mean",
    MaxAggregation: "max",
    MinAggregation: "min",
    VarAggregation: "var",
    StdAggregation: "std",
}
# For each of PyG's classes, the class here that replaces it.
_REPLACEMENTS = {
    getattr(original, kind.__name__): kind
    for kind in [*_OPS, MulAggregation, PowerMeanAggregation, SoftmaxAggregation]
}


def op_of(aggregation: Any) -> str | None:
    """Return the op that an aggregation of PyG's or ours computes, or None if no single op does.

    A subclass or a hook could compute anything, so only the unmodified classes themselves count.
    """
    op = _OPS.get(_REPLACEMENTS.get(type(aggregation), type(aggregation)))
    if op is None or not is_unmodified(aggregation) or getattr(aggregation, "semi_grad", False):
        return None
    return None if op == "std" and op_of(aggregation.var_aggr) != "var" else op


def has_plain_fusion(multi: Any) -> bool:
    """Return whether the module through which PyG computes several ops at once is unmodified."""
    fused = multi.fused_aggr
    return fused is None or is_plain(fused, "torch_geometric.FusedAggregation")


def _resolved(aggregation: Any, arguments: dict[str, Any] | None) -> Any:
    """Build the aggregation that a string names, from a class of this module if there is one."""
    arguments = arguments or {}
    built = aggregation_resolver(aggregation, **arguments)
    if isinstance(aggregation, str) and type(built) in _REPLACEMENTS:
        return _REPLACEMENTS[type(built)](**arguments)
    return built


class MultiAggregation(original.MultiAggregation):
    """Several aggregations, with their results combined by `mode`.

    Sum, mean, min, max, var and std are computed together, by `Plan.reduce_many`.
    """

    def __init__(
        self,
        aggrs: list[Any],
        aggrs_kwargs: list[dict[str, Any]] | None = None,
        mode: str | None = "cat",
        mode_kwargs: dict[str, Any] | None = None,
    ) -> None:
        super().__init__(aggrs, aggrs_kwargs, mode, mode_kwargs)
        for i, given in enumerate(aggrs):
            if isinstance(given, str) and type(self.aggrs[i]) in _REPLACEMENTS:
                self.aggrs[i] = _resolved(given, aggrs_kwargs[i] if aggrs_kwargs else None)

    def forward(
        self,
        x: Tensor,
        index: Tensor | None = None,
        ptr: Tensor | None = None,
        dim_size: int | None = None,
        dim: int = -2,
    ) -> Tensor:
        if torch.jit.is_scripting():
            combined: Tensor = self.combine(
                [one(x, index, ptr, dim_size, dim) for one in self.aggrs]
            )
            return combined
        return self._together(x, index, ptr, dim_size, dim)

    @torch.jit.unused
    def _together(
        self, x: Tensor, index: Tensor | None, ptr: Tensor | None, dim_size: int | None, dim: int
    ) -> Tensor:
        if not (has_plain_fusion(self) and all(map(is_unmodified, self.aggrs.modules()))):
            unfused: Tensor = super().forward(x, index, ptr, dim_size, dim)
            return unfused
        ops = [op_of(one) if x.is_floating_point() else None for one in self.aggrs]
        shared = list(dict.fromkeys(op for op in ops if op is not None))
        results = {}
        if shared:
            reduced = _plan_of(index, ptr, dim_size).reduce_many(x.movedim(dim, 0), shared)
            for op, rows in zip(shared, reduced, strict=True):
                results[op] = (thresholded(rows) if op == "std" else rows).movedim(0, dim)
        outs = [
            one(x, index, ptr, dim_size, dim) if op is None else results[op]
            for one, op in zip(self.aggrs, ops, strict=True)
        ]
        combined: Tensor = self.combine(outs)
        return combined.contiguous()


class DegreeScalerAggregation(original.DegreeScalerAggregation):
    """PNA's aggregation: the result of each aggregator, times each function of the degree."""

    def __init__(
        self,
        aggr: Any,
        scaler: str | list[str],
        deg: Tensor,
        train_norm: bool = False,
        aggr_kwargs: Any = None,
    ) -> None:
        super().__init__(aggr, scaler, deg, train_norm, aggr_kwargs)
        if isinstance(aggr, (list, tuple)):
            self.aggr = MultiAggregation(list(aggr), aggr_kwargs)
        else:
            self.aggr = _resolved(aggr, aggr_kwargs)
