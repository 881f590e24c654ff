"""The HAG class, `build` and `aggregate`. All three compile under TorchScript."""

import torch
from torch import Tensor

from .._arguments import Device, check_types
from .._graph import SparseGraph
from .._stored import moved, sent_in_one_piece, to_cpu, to_cuda


@sent_in_one_piece
class Hag:
    """A hierarchically aggregated computation graph, with the graph that it came from.

    `build` makes one. To keep it in a module, use `Buffers(hag.tensors())`.
    """

    def __init__(self, _stored: list[Tensor]) -> None:
        _, numbers = torch.ops.reduce._hag_load(_stored)
        self._tensors = list(_stored)
        self._numbers: list[int] = [number.shape[0] for number in numbers]

    @staticmethod
    def from_tensors(tensors: list[Tensor]) -> "Hag":
        """Restore a HAG from the result of `tensors()`, in this release or an earlier one."""
        if not torch.jit.is_scripting():
            check_types("hag.Hag.from_tensors", {"tensors": tensors})
        return Hag(tensors)

    def tensors(self) -> list[Tensor]:
        """Return the HAG as a list of tensors, for saving. Their layout is private."""
        return list(self._tensors)

    def to(self, device: Device, non_blocking: bool = False) -> "Hag":
        """Return the same HAG on `device`. `non_blocking` is as for a tensor."""
        return Hag(moved("hag.Hag.to", self._tensors, device, non_blocking))

    cpu = to_cpu
    cuda = to_cuda

    @property
    def additions(self) -> int:
        """The additions per column that a sum takes through all the extra nodes found."""
        additions, _, _ = self._numbers
        return additions

    @property
    def plain_additions(self) -> int:
        """The additions per column that a sum takes on the original graph."""
        _, original_additions, _ = self._numbers
        return original_additions

    @property
    def used_additions(self) -> int:
        """The additions that `aggregate` does, with only the extra nodes that save time.

        If that saving is modest, rows of under 64 columns use the original graph instead.
        """
        _, _, used_additions = self._numbers
        return used_additions

    @property
    def graph(self) -> SparseGraph:
        """The original graph, from which the HAG was built."""
        tensors, _ = torch.ops.reduce._hag_load(self._tensors)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors, True)

    @torch.jit.unused
    def __repr__(self) -> str:
        return (
            f"Hag(additions={self.additions}, plain_additions={self.plain_additions}, "
            f"used_additions={self.used_additions})"
        )


def build(graph: SparseGraph, capacity: int | None = None, always: bool = False) -> Hag:
    """Search for extra nodes. The search runs on the CPU, is deterministic and cannot be traced.

    Args:
        graph: The edges. It is prepared, as by `graph.prepare()`.
        capacity: The largest number of extra nodes to search for.
        always: Use all the extra nodes found, even those that are not expected to save time.
    """
    if not torch.jit.is_scripting():
        check_types("hag.build", {"graph": graph, "capacity": capacity, "always": always})
    # The operator checks its limits first, and only then prepares the graph, which the HAG holds.
    hag = Hag(torch.ops.reduce._hag(graph._tensors, capacity, always))
    graph._tensors = hag.graph._tensors
    return hag


def aggregate(hag: Hag, input: Tensor, op: str = "sum") -> Tensor:
    """Return `gspmm(graph, "copy_lhs", op, input, None)`, up to the rounding of sums.

    Args:
        hag: The result of `build`.
        input: `[sources, ...]`.
        op: "sum", "mean", "min" or "max".
    """
    if not torch.jit.is_scripting():
        check_types("hag.aggregate", {"hag": hag, "input": input, "op": op})
    result: Tensor = torch.ops.reduce.hag_aggregate(hag._tensors, input, op)
    return result
