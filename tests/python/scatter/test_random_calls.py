"""Seeded random calls of every function of keyreduce.scatter, against a naive loop."""

import itertools

import pytest
import torch
from keyreduce import scatter
from support.assertions import assert_close, assert_same
from support.reference import widened
from support.scatter_calls import FUNCTIONS, random_call, run, upstream_of


def lines_of(tensor, dim):
    """Give the lines of a tensor along `dim`, as the rows of a matrix."""
    return tensor.movedim(dim, -1).reshape(-1, tensor.shape[dim])


def groups_of(call, line, rows):
    """Give the group of each row of one line. A row outside all segments has none."""
    if not call.name.endswith("_csr"):
        return line.tolist()
    segments = list(itertools.pairwise(line.tolist()))
    return [next((g for g, (a, b) in enumerate(segments) if a <= r < b), None) for r in range(rows)]


def reduce_group(call, x, start):
    """Give the result of one group, and which of its rows won if one did."""
    op, count, eps = call.op, max(len(x), 1), call.keywords.get("eps", 1e-12)
    total = x.sum() + (0 if start is None else start)
    if op == "sum":
        return total, None
    if op == "mul":
        return x.prod() * (1 if start is None else start), None
    if op == "mean":
        rounding = "trunc" if call.name.startswith("segment") else "floor"
        return total.div(count, rounding_mode=None if x.is_floating_point() else rounding), None
    if op == "std":
        squares = (x - x.sum() / count).square().sum() + (0 if start is None else start)
        divisor = max(count - call.keywords.get("unbiased", True), 1) + 1e-6
        return (squares / divisor).sqrt() if squares > 1e-20 else squares * 0, None
    if op == "logsumexp":
        if len(x) == 0:
            return total, None
        own = x.exp().sum() + eps * x[x.argmax()].exp()
        return (own + (0 if start is None else start.exp())).log(), None
    candidates = [*([] if start is None else [start]), *x]
    if not candidates:
        return x.sum(), None
    best = {"min": min, "max": max}[op](range(len(candidates)), key=candidates.__getitem__)
    row = best - (start is not None)
    return candidates[best], row if row >= 0 else None


def map_line(call, x, groups, start):
    """Give the result of a gather or a softmax for one line."""
    if call.op == "gather":
        outside = x[0] * 0 + (torch.zeros(len(groups)).to(x) if start is None else start)
        return [outside[r] if g is None else x[g] for r, g in enumerate(groups)]
    result = []
    for value, group in zip(x, groups, strict=True):
        own = x[[r for r, g in enumerate(groups) if g == group]]
        eps = call.keywords.get("eps", 1e-12) if call.op == "log_softmax" else 0
        log = value - (own.exp().sum() + eps * own[own.argmax()].exp()).log()
        result.append(log if call.op == "log_softmax" else log.exp())
    return result


def naive(call, src):
    """Give the values and the positions, by a loop over the lines and then over their groups."""
    dim, ids, out = call.dim, call.ids, call.keywords.get("out")
    is_csr = call.name.endswith("_csr")
    if out is not None:
        size = out.shape[dim]
    elif call.op == "gather":
        size = ids.flatten()[-1].item() if is_csr else ids.shape[-1]
    elif "softmax" in call.op:
        size = src.shape[dim]
    else:
        size = ids.shape[-1] - 1 if is_csr else call.keywords.get("dim_size", ids.max().item() + 1)
    ids = ids.reshape([1] * dim + [-1]) if ids.dim() == 1 else ids
    ids = ids.reshape([*ids.shape, *[1] * (src.dim() - ids.dim())])
    others = [n for d, n in enumerate(src.shape) if d != dim]
    ids = ids.movedim(dim, -1).expand(*others, -1).reshape(-1, ids.shape[dim])
    takes_part = out is not None and (call.op == "gather" or not is_csr)
    starts = lines_of(widened(out), dim) if takes_part else [None] * len(ids)
    values, positions = [], []
    for x, line, start in zip(lines_of(src, dim), ids, starts, strict=True):
        if call.op == "gather" or "softmax" in call.op:
            values += map_line(call, x, groups_of(call, line, size), start)
            continue
        groups = groups_of(call, line, len(x))
        for group in range(size):
            rows = [r for r, g in enumerate(groups) if g == group]
            value, winner = reduce_group(call, x[rows], None if start is None else start[group])
            values.append(value)
            positions.append(len(x) if winner is None else rows[winner])
    return [
        one.view(*others, size).movedim(-1, dim) if len(one) else None
        for one in (torch.stack(values), torch.tensor(positions))
    ]


def check(call, device):
    floats = call.src.is_floating_point()
    src = widened(call.src).detach().requires_grad_(floats)
    values, positions = naive(call, src)
    keywords = {k: v.to(device) if torch.is_tensor(v) else v for k, v in call.keywords.items()}
    moved = call._replace(src=call.src.to(device), ids=call.ids.to(device), keywords=keywords)
    results = run(getattr(scatter, call.name), moved, floats)
    assert results["values"].dtype == call.src.dtype
    # Starting values and gradients are rounded several times, and the default eps may be left out.
    eps = torch.finfo(call.src.dtype).eps if floats else 0
    loose = {"rtol": 8 * eps, "atol": max(16 * eps, 1e-11)}
    if not floats:
        assert_same(results["values"], values.to(call.src.dtype))
    elif "out" in keywords or "log" in call.op:
        torch.testing.assert_close(widened(results["values"]), values.detach(), **loose)
    else:
        assert_close(results["values"], values)
    if "out" in keywords and call.op != "std":
        assert_same(results["out"], results["values"])
    if "positions" in results:
        assert_same(results["positions"], positions)
    if floats:
        total = (values * upstream_of(values)).sum() + 0 * src.sum()
        (gradient,) = torch.autograd.grad(total, src)
        torch.testing.assert_close(widened(results["gradient"]), gradient, **loose)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(
    "seeds", [range(6), pytest.param(range(6, 150), marks=pytest.mark.slow)], ids=str
)
def test_against_a_naive_loop(name, seeds, device):
    for seed in seeds:
        call = random_call(name, seed)
        try:
            check(call, device)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {call}") from error
