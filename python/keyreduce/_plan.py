"""A grouping that is done once and serves many reductions."""

import torch
from torch import Tensor

from ._arguments import Device, DType, as_scalar, check_types
from ._reductions import as_columns
from ._stored import moved, sent_in_one_piece, to_cpu, to_cuda
from ._tracing import traced_size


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
        _checked: bool = False,
    ) -> None:
        # TorchScript can create an object only through __init__, so loading needs `_stored`.
        # `_checked` says that an operator has just returned those tensors.
        if _stored is None:
            if not torch.jit.is_scripting():
                check_types(
                    "Plan", {"keys": keys, "columns": columns, "gradient_keys": gradient_keys}
                )
            tensors: list[Tensor] = torch.ops.reduce._plan(keys, as_columns(columns), gradient_keys)
        elif _checked:
            tensors = _stored
        else:
            tensors = torch.ops.reduce._plan_load(_stored)
        self._tensors = tensors

    @staticmethod
    def from_index(index: Tensor, num_groups: int) -> "Plan":
        """Group rows as `by_index` does.

        The plan keeps groups without rows, and its keys are 0 to `num_groups - 1`. No size depends
        on the data.
        """
        if not torch.jit.is_scripting():
            check_types("Plan.from_index", {"index": index, "num_groups": num_groups})
            num_groups = traced_size("num_groups", num_groups)
        tensors = torch.ops.reduce._plan_from_index(index, num_groups)
        return Plan(torch.empty(0), 0, None, tensors, True)

    @staticmethod
    def from_offsets(offsets: Tensor, num_rows: int | None = None) -> "Plan":
        """Group rows as `by_offsets` does. The keys are as for `from_index`.

        `num_rows` is the last offset. On a GPU or in a traced program, `broadcast` and `inverse`
        have to read it from the data unless it is given.
        """
        if not torch.jit.is_scripting():
            check_types("Plan.from_offsets", {"offsets": offsets, "num_rows": num_rows})
            num_rows = traced_size("num_rows", num_rows)
        tensors = torch.ops.reduce._plan_from_offsets(offsets, num_rows)
        return Plan(torch.empty(0), 0, None, tensors, True)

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
        tensors = moved("Plan.to", self._tensors, device, non_blocking)
        return Plan(torch.empty(0), 0, None, tensors, True)

    cpu = to_cpu
    cuda = to_cuda

    def reduce(
        self,
        values: Tensor,
        op: str = "sum",
        gradients: list[Tensor] | None = None,
        dtype: DType | None = None,
        empty: int | float = 0,
    ) -> tuple[Tensor, list[Tensor]]:
        """Reduce `values`, and either no gradient blocks or one per gradient key table.

        Returns `(values, gradients)`, whose keys are `keys` and `gradient_keys`. `dtype` is as for
        `by_key`. A group without rows gets `empty`.
        """
        if not torch.jit.is_scripting():
            check_types(
                "Plan.reduce",
                {
                    "values": values,
                    "op": op,
                    "gradients": gradients,
                    "dtype": dtype,
                    "empty": empty,
                },
            )
            empty = as_scalar(empty)
        result: tuple[Tensor, list[Tensor]] = torch.ops.reduce._plan_reduce_with_empty(
            self._tensors, values, op, gradients, dtype, empty
        )
        return result

    def reduce_many(self, values: Tensor, ops: list[str], empty: int | float = 0) -> list[Tensor]:
        """Return the reduced values for each of `ops`. A group without rows gets `empty`.

        For floats, one visit to the rows serves all of sum, mean, var, std, min and max, and so
        does one in the backward pass.
        """
        if not torch.jit.is_scripting():
            check_types("Plan.reduce_many", {"values": values, "ops": ops, "empty": empty})
            empty = as_scalar(empty)
        # The operator takes the ops as one string, with commas between them.
        for op in ops:
            if op == "" or op.find(",") >= 0:
                raise ValueError(
                    f"keyreduce.Plan.reduce_many: each of ops must name one op, got '{op}'"
                )
        result: list[Tensor] = torch.ops.reduce._plan_reduce_many(
            self._tensors, values, ",".join(ops), empty
        )
        return result

    def softmax(self, values: Tensor, log: bool = False) -> Tensor:
        """Return the softmax of each row within its group, column by column, or its logarithm.

        Where a whole group is minus infinity, the softmax is 0.
        """
        if not torch.jit.is_scripting():
            check_types("Plan.softmax", {"values": values, "log": log})
        result: Tensor = torch.ops.reduce._plan_softmax(self._tensors, values, log)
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
