"""The helper that programs import from `torch_scatter.utils`."""

from torch import Tensor

__all__ = ["broadcast"]


def broadcast(src: Tensor, other: Tensor, dim: int) -> Tensor:
    """Return the index `src`, expanded to the shape of `other` as the scatter functions read it.

    A vector lies along `dim`. Any other index is aligned with the first dimensions of `other`.
    """
    before = dim % other.dim() if src.dim() == 1 else 0
    after = other.dim() - src.dim() - before
    return src.reshape([1] * before + list(src.shape) + [1] * after).expand_as(other)
