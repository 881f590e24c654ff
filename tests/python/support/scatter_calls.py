"""Seeded random calls of the functions of torch_scatter.

This file imports only torch, so that it also runs beside the real torch_scatter.
"""

import random
from typing import NamedTuple

import torch

_OPS = "sum", "add", "mean", "min", "max"
STATISTICS = ["scatter_std", "scatter_logsumexp", "scatter_softmax", "scatter_log_softmax"]
FUNCTIONS = [
    *("scatter", "scatter_mul", *(f"scatter_{op}" for op in _OPS)),
    *STATISTICS,
    *("segment_coo", "gather_coo", *(f"segment_{op}_coo" for op in _OPS)),
    *("segment_csr", "gather_csr", *(f"segment_{op}_csr" for op in _OPS)),
]
FLOATS = [torch.float64, torch.float64, torch.float32, torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]


class Call(NamedTuple):
    name: str
    # What is computed: the name without its family, or the value of `reduce`.
    op: str
    src: torch.Tensor
    # The index or the indptr.
    ids: torch.Tensor
    # The dimension that is reduced or gathered, which is not negative.
    dim: int
    keywords: dict

    def __str__(self):
        return f"{self.name}(src={self.src!r}, {self.ids!r}, **{self.keywords})"


def _values(rng, shape, dtype, op):
    """Give small whole numbers, which often tie and whose sums are exact, or else any numbers."""
    if dtype in (torch.float64, torch.float32) and rng.random() < 0.6:
        values = torch.randn(shape, dtype=dtype)
    else:
        most = 1 if op == "mul" else 3
        values = torch.randint(0 if dtype == torch.uint8 else -most, most + 1, shape).to(dtype)
    if rng.random() < 0.3:
        order = rng.sample(range(len(shape)), len(shape))
        values = values.permute(order).contiguous().permute(sorted(order, key=order.__getitem__))
    return values


def _with_size(shape, dim, size):
    return [*shape[:dim], size, *shape[dim + 1 :]]


def _scatter_index(rng, shape, dim, groups):
    kind = rng.choice(["vector", "vector", "expanded", "full", "partial"])
    if kind == "vector" or len(shape) == 1:
        return torch.randint(groups, (shape[dim],))
    if kind == "expanded":
        return torch.randint(groups, _with_size([1] * len(shape), dim, shape[dim])).expand(shape)
    if kind == "full":
        return torch.randint(groups, shape)
    kept = shape[: rng.randint(max(dim + 1, 2), len(shape))]
    return torch.randint(groups, _with_size([rng.choice([1, n]) for n in kept], dim, shape[dim]))


def _indptr(rng, leading, rows, groups, covers):
    indptr = torch.randint(rows + 1, (*leading, groups + 1)).sort().values
    if covers:
        indptr[..., 0], indptr[..., -1] = 0, rows
    return indptr


def random_call(name, seed):
    """Give a valid call of the function `name`, which depends only on the two arguments."""
    rng = random.Random(f"{name} {seed}")
    torch.manual_seed(rng.getrandbits(32))
    keywords = {}
    op = name.removeprefix("scatter_").removeprefix("segment_").removesuffix("_coo")
    op = op.removesuffix("_csr")
    if name in ("scatter", "segment_coo", "segment_csr"):
        op = keywords["reduce"] = rng.choice([*_OPS, *["mul"] * (name == "scatter")])
    op = "sum" if op == "add" else op
    dtype = rng.choice(FLOATS if name in STATISTICS or rng.random() < 0.7 else INTEGERS)
    shape = [rng.choice([1, 2, 3, 4]) for _ in range(rng.randint(1, 4))]
    dim = rng.choice([0, rng.randrange(len(shape))])
    if dim < len(shape) - 1 and rng.random() < 0.3:
        shape[-1] = rng.choice([8, 9, 21])
    rows = shape[dim] = rng.choice([1, 2, rng.randint(3, 12), rng.randint(13, 30)])
    groups = rng.randint(1, 7)
    leading = [rng.choice([1, size, size]) for size in shape[:dim]]
    has_out = "softmax" not in name and rng.random() < 0.3

    if name.endswith("_csr"):
        covers = rng.random() < 0.6 or (op == "gather" and not has_out)
        ids = _indptr(rng, leading, rows, groups, covers)
    elif name.endswith("_coo"):
        ids = torch.randint(groups, (*leading, rows)).sort().values
    else:
        ids = _scatter_index(rng, shape, dim, groups)
        if dim != len(shape) - 1 or rng.random() < 0.5:
            keywords["dim"] = rng.choice([dim, dim - len(shape)])
    reduced = _with_size(shape, dim, groups)
    src_shape, out_shape = (reduced, shape) if op == "gather" else (shape, reduced)
    if has_out:
        keywords["out"] = _values(rng, out_shape, dtype, op)
        if op == "std":
            keywords["out"].abs_()
    elif op != "gather" and not name.endswith("_csr") and rng.random() < 0.6:
        keywords["dim_size"] = groups
    if op == "std" and rng.random() < 0.5:
        keywords["unbiased"] = rng.random() < 0.3
    if op in ("logsumexp", "log_softmax") and rng.random() < 0.2:
        keywords["eps"] = 0.25
    return Call(name, op, _values(rng, src_shape, dtype, op), ids, dim, keywords)


def upstream_of(result):
    """Give the gradient that is fed into a result. Every type holds its numbers exactly."""
    return (torch.arange(result.numel()) % 5 - 1).view(result.shape).to(result)


def run(function, call, backward):
    """Make a call, and give its results, what `out` holds afterwards, and the gradient of `src`."""
    src = call.src.detach().requires_grad_(backward)
    keywords = {k: v.clone() if torch.is_tensor(v) else v for k, v in call.keywords.items()}
    returned = function(src, call.ids, **keywords)
    values, *positions = returned if isinstance(returned, tuple) else [returned]
    results = {"values": values.detach()}
    if positions:
        results["positions"] = positions[0]
    if "out" in keywords:
        results["out"] = keywords["out"].detach()
    if backward:
        (results["gradient"],) = torch.autograd.grad(values, src, upstream_of(values))
    return results
