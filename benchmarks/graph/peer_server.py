"""Runs DGL and torch_sparse for peer_client.py."""

import importlib
import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from harness.measure import peak_bytes, seconds_of
from harness.serving import serve
from torch import Tensor

MODULES = {
    name: importlib.import_module(module)
    for name, module in {"DGL": "dgl", "torch_sparse": "torch_sparse"}.items()
    if importlib.util.find_spec(module) is not None
}
CALLS: dict[str, Callable[[], list[Tensor]]] = {}


def load(file: str, op: str, trained: list[str]) -> list[str]:
    """Build each peer's graph, and return the names of the peers that offer `op`."""
    src, dst, x, weight, upstream = map(torch.from_numpy, np.load(file).values())
    leaves = [{"x": x, "weight": weight}[name].requires_grad_() for name in trained]
    forwards: dict[str, Callable[[], Tensor]] = {}
    if dgl := MODULES.get("DGL"):
        graph = dgl.graph((src.int(), dst.int()), num_nodes=len(x))
        graph.create_formats_()
        forwards["DGL"] = lambda: (
            dgl.ops.u_dot_v(graph, x, upstream).view(-1)
            if op == "dot"
            else dgl.ops.gspmm(graph, "mul", op, x, weight[:, None])
        )
    if op != "dot" and (sparse := MODULES.get("torch_sparse")):
        matrix = sparse.SparseTensor(row=dst, col=src, value=weight, sparse_sizes=(len(x), len(x)))
        forwards["torch_sparse"] = partial(matrix.fill_cache_().matmul, x, op)

    def run(forward: Callable[[], Tensor]) -> list[Tensor]:
        out = forward()
        return [out, *torch.autograd.grad(out, leaves, upstream)] if leaves else [out]

    CALLS.clear()
    CALLS.update({name: partial(run, forward) for name, forward in forwards.items()})
    return list(CALLS)


def save(name: str, file: str) -> None:
    """Store a peer's answer. DGL's max of no edges is minus infinity, where the others give 0."""
    np.savez(file, *(one.detach().nan_to_num(neginf=0).numpy() for one in CALLS[name]()))


REQUESTS: dict[str, Callable[..., Any]] = {
    "versions": lambda: {
        name: module.__version__ for name, module in {**MODULES, "torch": torch}.items()
    },
    "load": load,
    "save": save,
    "seconds": lambda name: seconds_of(CALLS[name]),
    "peak_bytes": lambda name: peak_bytes(CALLS[name]),
}

if __name__ == "__main__":
    serve(REQUESTS)
