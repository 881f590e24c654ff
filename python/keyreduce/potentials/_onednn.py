"""The large matrix product of a radial network, and its derivatives, in oneDNN.

torch multiplies matrices in MKL, which on AMD processors has about half the speed of oneDNN. It
reaches oneDNN only through convolutions. A matrix is an image of one column with its channels last,
and the product is a 1x1 convolution of that image.
"""

from typing import Any

import torch
from torch import Tensor

from .._tracing import is_gradient_wanted, is_traced

# Below this many multiplications, preparing oneDNN for a new size costs more than it gains.
_LEAST_FOR_ONEDNN = 1 << 25
_NONE, _ONE = [0, 0], [1, 1]


def wide_product(rows: Tensor, matrix: Tensor) -> Tensor:
    """Return `rows @ matrix` on the CPU. oneDNN keeps a megabyte for each size that it meets."""
    backend: Any = torch.backends.mkldnn
    is_suited = backend.is_available() and backend.enabled and rows.dtype == torch.float32
    if not is_suited or is_traced(rows) or len(rows) * matrix.numel() < _LEAST_FOR_ONEDNN:
        return rows @ matrix
    out: Tensor = _Product.apply(rows, matrix)
    return out


def _image(rows: Tensor) -> Tensor:
    return rows.contiguous().view(1, len(rows), 1, -1).permute(0, 3, 1, 2)


def _kernel(matrix: Tensor) -> Tensor:
    return matrix.T[:, :, None, None]


class _Product(torch.autograd.Function):
    """torch's own second derivative of a convolution would copy the wide operand several times."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, matrix: Tensor) -> Tensor:
        ctx.save_for_backward(rows, matrix)
        out = torch.mkldnn_convolution(_image(rows), _kernel(matrix), None, _NONE, _ONE, _ONE, 1)
        return out.permute(0, 2, 3, 1).reshape(len(rows), -1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None]:
        rows, matrix = ctx.saved_tensors
        by_rows = wide_product(grad, matrix.T) if is_gradient_wanted(ctx, 0) else None
        if not is_gradient_wanted(ctx, 1):
            return by_rows, None
        if torch.is_grad_enabled() or is_traced(grad):
            return by_rows, rows.T @ grad
        operands = _image(grad), _image(rows), _kernel(matrix)
        _, by_kernel, _ = torch.ops.aten.convolution_backward(
            *operands, None, _ONE, _NONE, _ONE, False, _NONE, 1, [False, True, False]
        )
        return by_rows, by_kernel.flatten(1).T
