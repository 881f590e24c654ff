"""The `scatter` family, which reduces along any dimension by an index in any order."""

from torch import Tensor

from ._by_index import (
    extreme_by_index,
    mean_by_index,
    product_by_index,
    reduce_by_index,
    sum_by_index,
)
from ._checks import checked_op


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce `src[..., r, ...]` into `out[..., index[..., r, ...], ...]`, along `dim`.

    Args:
        src: The values. The result has their type.
        index: The group of each value, which broadcasts to `src`. A vector lies along `dim`. Any
            other index is aligned with the first dimensions of `src`.
        dim: The dimension to reduce along.
        out: Starting values, which take part in the reduction and are replaced by its result.
        dim_size: The number of groups, unless `out` gives it. The default is `index.max() + 1`.
        reduce: "sum" or "add", "mul", "mean", "min" or "max".
    """
    op = checked_op("scatter.scatter", reduce, True)
    return reduce_by_index("scatter.scatter", src, index, dim, out, dim_size, op)


def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Return the sum of each group. The arguments are those of `scatter`."""
    return sum_by_index("scatter.scatter_sum", src, index, dim, out, dim_size)


def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Do as `scatter_sum` does."""
    return sum_by_index("scatter.scatter_add", src, index, dim, out, dim_size)


def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Return the product of each group, which is 1 for an empty group."""
    return product_by_index("scatter.scatter_mul", src, index, dim, out, dim_size)


def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Return the mean of each group, which is 0 for an empty group and rounded down for integers.

    A starting value in `out` is added to the sum, but not to the count.
    """
    return mean_by_index("scatter.scatter_mean", src, index, dim, out, dim_size)


def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the least value of each group, and its first position along `dim`.

    That position gets the whole gradient. An empty group has the value 0 and the position
    `src.size(dim)`. A starting value in `out` that no row beats has that position too.
    """
    return extreme_by_index("scatter.scatter_min", src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Return the greatest value of each group and its position, as `scatter_min` does."""
    return extreme_by_index("scatter.scatter_max", src, index, dim, out, dim_size, "max")
