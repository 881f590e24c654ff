"""The gradient of a broadcast 16-bit operand is summed in float32, and rounded only once."""

import keyreduce
import pytest
import torch
from support.graphs import two_loops


def _mapped(graph, x, w):
    return torch.vmap(lambda one: keyreduce.gspmm(graph, "mul", "sum", x, one), 2)(w[:, None])


# In each call, the one number `x` multiplies every element of `w [2, 2]`, so dx is the sum of `w`.
BROADCASTS = {
    "gspmm": lambda g, x, w: keyreduce.gspmm(g, "mul", "sum", x, w),
    "gspmm_by_heads": lambda g, x, w: keyreduce.gspmm(
        g, "mul", "sum", x.expand(1, 2)[:, None] * x.new_tensor([1, 0]), w[..., None]
    ),
    "rspmm": lambda g, x, w: keyreduce.rspmm(g, w, x),
    "gsddmm": lambda g, x, w: keyreduce.gsddmm(g, "mul", x, w, "u", "e"),
    "dot": lambda g, x, w: keyreduce.gsddmm(g, "dot", x, w[..., None], "v", "e"),
    "vmap": _mapped,
}


@pytest.mark.parametrize("name", BROADCASTS)
@pytest.mark.parametrize(
    ("dtype", "w", "expected"),
    [(torch.float16, [[4e4, -4e4]] * 2, 0), (torch.bfloat16, [[256, -256], [1, 0]], 1)],
    ids=["float16", "bfloat16"],
)
def test_a_broadcast_gradient_is_rounded_once(name, dtype, w, expected, device):
    x = torch.ones(1, 1, dtype=dtype, device=device, requires_grad=True)
    out = BROADCASTS[name](two_loops(device), x, x.new_tensor(w))
    assert out.dtype == dtype
    assert torch.autograd.grad(out, x, torch.ones_like(out))[0].item() == expected


def test_the_gradient_of_shared_edge_data_in_a_dot_is_rounded_once(device):
    w = torch.ones(2, 1, dtype=torch.bfloat16, device=device, requires_grad=True)
    x = w.new_tensor([[[512], [1], [-512]]])
    keyreduce.gsddmm(two_loops(device), "dot", x, w, "u", "e").sum().backward()
    assert w.grad.tolist() == [[1], [1]]
