"""A grouping that is done once and serves many reductions."""

import torch
from torch import Tensor

from ._arguments import Device, DType, check_types
from ._reductions import as_columns
from ._stored import moved, sent_in_one_piece, to_cpu, to_cuda


@sent_in_one_piece
class Plan:
    """The grouping of `by_key`, for many reductions with the same keys.

    It takes the arguments of `by_key` and keeps no reference to them. It is a TorchScript class,
    so a scripted `forward` can build one. To keep one in a module, use `Buffers(plan.tensors())`.
    """

    def __init__(
        self,
        keys: Tensor,
        columns: int | list[int],
        gradient_keys: list[Tensor] | None = None,
        _stored: list[Tensor] | None = None,
    ) -> None:
        # TorchScript can create an object only through __init__, so loading needs this argument.
        if _stored is None:
            if not torch.jit.is_scripting():
                check_types(
                    "Plan", {"keys": keys, "columns": columns, "gradient_keys": gradient_keys}
                )
            tensors: list[Tensor] = torch.ops.reduce._plan(keys, as_columns(columns), gradient_keys)
        else:
            tensors = torch.ops.reduce._plan_load(_stored)
        self._tensors = tensors

    @staticmethod
    def from_tensors(tensors: list[Tensor]) -> "Plan":
        """Restore a plan from the result of `tensors()`, in this release or an earlier one."""
        if not torch.jit.is_scripting():
            check_types("Plan.from_tensors", {"tensors": tensors})
        return Plan(torch.empty(0), 0, None, tensors)

    def tensors(self) -> list[Tensor]:
        """Return the plan as a list of tensors, for saving. Their layout is private."""
        return list(self._tensors)

    def to(self, device: Device, non_blocking: bool = False) -> "Plan":
        """Return the same plan on `device`. `non_blocking` is as for a tensor."""
        # TorchScript cannot compile a class that calls its own static methods.
        return Plan(torch.empty(0), 0, None, moved("Plan.to", self._tensors, device, non_blocking))

    cpu = to_cpu
    cuda = to_cuda

    def reduce(
        self,
        values: Tensor,
        op: str = "sum",
        gradients: list[Tensor] | None = None,
        dtype: DType | None = None,
    ) -> tuple[Tensor, list[Tensor]]:
        """Reduce `values`, and either no gradient blocks or one per gradient key table.

        Returns `(values, gradients)`, whose keys are `keys` and `gradient_keys`. `dtype` is as for
        `by_key`.
        """
        if not torch.jit.is_scripting():
            check_types(
                "Plan.reduce", {"values": values, "op": op, "gradients": gradients, "dtype": dtype}
            )
        if dtype is None:
            result: tuple[Tensor, list[Tensor]] = torch.ops.reduce._plan_reduce(
                self._tensors, values, op, gradients
            )
        else:
            result = torch.ops.reduce._plan_reduce(
                self._tensors, values, op, gradients, dtype=dtype
            )
        return result

    def broadcast(self, reduced: Tensor) -> Tensor:
        """Give each input row a copy of its group's row of `reduced`, which may have any type."""
        if not torch.jit.is_scripting():
            check_types("Plan.broadcast", {"reduced": reduced})
        result: Tensor = torch.ops.reduce._plan_broadcast(self._tensors, reduced)
        return result

    @property
    def keys(self) -> Tensor:
        """`[groups, kept columns]`: the keys of the reduced values."""
        result: Tensor = torch.ops.reduce._plan_keys(self._tensors)
        return result

    @property
    def gradient_keys(self) -> list[Tensor]:
        """The key tables of the reduced gradient blocks."""
        result: list[Tensor] = torch.ops.reduce._plan_gradient_keys(self._tensors)
        return result

    @property
    def counts(self) -> Tensor:
        """`[groups]`, int64: the number of rows in each group."""
        result: Tensor = torch.ops.reduce._plan_counts(self._tensors)
        return result

    @property
    def inverse(self) -> Tensor:
        """`[rows]`, int64: the group of each row."""
        result: Tensor = torch.ops.reduce._plan_inverse(self._tensors)
        return result
