"""The calls that both keyreduce.scatter and torch_scatter are timed on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from harness.measure import Reducer
from torch import Tensor


class Load(NamedTuple):
    """Rows in groups. `ordered` is `ids` sorted, and `indptr` holds its offsets."""

    rows: Tensor
    reduced: Tensor
    ids: Tensor
    ordered: Tensor
    indptr: Tensor


def _scatter(name: str) -> Callable[[Any, Load], Any]:
    return lambda m, x: getattr(m, name)(x.rows, x.ids, dim=0, dim_size=len(x.reduced))


# Each call takes the package and the load.
CALLS: dict[str, Callable[[Any, Load], Any]] = {
    **{
        f"scatter_{op}": _scatter(f"scatter_{op}")
        for op in ("sum", "mean", "max", "mul", "std", "logsumexp", "softmax")
    },
    "segment_sum_coo": lambda m, x: m.segment_sum_coo(x.rows, x.ordered, dim_size=len(x.reduced)),
    "segment_sum_csr": lambda m, x: m.segment_sum_csr(x.rows, x.indptr),
    "segment_mean_csr": lambda m, x: m.segment_mean_csr(x.rows, x.indptr),
    "segment_max_csr": lambda m, x: m.segment_max_csr(x.rows, x.indptr),
    "gather_coo": lambda m, x: m.gather_coo(x.reduced, x.ordered),
    "gather_csr": lambda m, x: m.gather_csr(x.reduced, x.indptr),
}


def reducer(package: Any, name: str, load: Load, backward: bool, calls: int) -> Reducer:
    """Return a function that makes the call `name` that many times, and gives its results."""
    gathers = name.startswith("gather")
    upstream = load.rows if gathers or name == "scatter_softmax" else load.reduced
    leaf = (load.reduced if gathers else load.rows).detach().requires_grad_(backward)
    load = load._replace(reduced=leaf) if gathers else load._replace(rows=leaf)

    def run() -> list[Tensor]:
        for _ in range(calls):
            out = CALLS[name](package, load)
            results: list[Tensor] = list(out) if isinstance(out, tuple) else [out]
            if backward:
                results += torch.autograd.grad(results[0], leaf, upstream)
        return results

    return run
