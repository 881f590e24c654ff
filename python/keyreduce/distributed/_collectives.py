"""Gathering tensors of differing lengths from all ranks, differentiable to any order."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor


class _Exchange(torch.autograd.Function):
    """Each rank sends one slice of a vector to each rank. The backward pass sends them back."""

    @staticmethod
    def forward(vector: Tensor, sent: list[int], received: list[int], group: Any) -> Tensor:
        result = vector.new_empty(sum(received))
        dist.all_to_all_single(result, vector.contiguous(), received, sent, group)
        return result

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, context.sent, context.received, context.group = inputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None, None]:
        back: Tensor = _Exchange.apply(gradient, context.received, context.sent, context.group)
        return back, None, None, None

    @staticmethod
    def jvp(context: Any, tangent: Tensor, *_: None) -> Tensor:
        result: Tensor = _Exchange.apply(tangent, context.sent, context.received, context.group)
        return result


def all_rows(tensors: Sequence[Tensor], rows: Sequence[Sequence[int]], group: Any) -> list[Tensor]:
    """Give each of `tensors` with the rows of all ranks, in rank order.

    Args:
        tensors: Tensors of one type. They travel as one message, so that no backward pass can make
            the ranks enter collectives in different orders.
        rows: For each rank, the number of rows in each of its tensors.
        group: The process group.
    """
    widths = [math.prod(tensor.shape[1:]) for tensor in tensors]
    lengths = [
        [count * width for count, width in zip(counts, widths, strict=True)] for counts in rows
    ]
    # `cat` cuts an empty vector out of the graph, and its rank would then miss a backward pass.
    own = torch.cat([tensor.reshape(1, tensor.numel()) for tensor in tensors], 1)
    sent, received = [own.numel()] * len(rows), [sum(parts) for parts in lengths]
    # The transpose of this repeat adds up the gradients of all ranks, in a fixed order.
    everything = _Exchange.apply(own.repeat(len(rows), 1).flatten(), sent, received, group)
    pieces = everything[None].split([length for parts in lengths for length in parts], 1)
    return [
        torch.cat(pieces[i :: len(tensors)], 1).view(
            sum(counts[i] for counts in rows), *tensor.shape[1:]
        )
        for i, tensor in enumerate(tensors)
    ]
