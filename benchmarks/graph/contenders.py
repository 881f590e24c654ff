"""The graph operators, and what torch offers for the same jobs.

`trained` names the inputs whose gradients a contender returns after its result.
"""

from collections.abc import Callable, Sequence
from functools import partial

import keyreduce
import torch
from harness.measure import Reducer
from torch import Tensor

from graph.workloads import Load

ALL = ("x", "weight", "relation")


def _call(load: Load, trained: Sequence[str], forward: Callable[..., Tensor]) -> Reducer:
    inputs = {name: getattr(load, name).detach().requires_grad_(name in trained) for name in ALL}
    x, weight, relation = inputs.values()
    leaves = [inputs[name] for name in trained]

    def run() -> list[Tensor]:
        out = forward(x, weight, relation)
        return [out, *torch.autograd.grad(out, leaves, load.upstream)] if leaves else [out]

    return run


def rspmm(load: Load, op: str, trained: Sequence[str] = ()) -> list[Reducer]:
    """Call `rspmm` with the message "mul"."""
    return [_call(load, trained, lambda x, w, r: keyreduce.rspmm(load.graph, r, x, w, "mul", op))]


def drop_in(load: Load, op: str, trained: Sequence[str]) -> list[Reducer]:
    """Call `generalized_rspmm`, which groups the edges on every call."""
    edges = load.edges
    assert edges.type is not None
    ids = partial(keyreduce.generalized_rspmm, torch.stack([edges.dst, edges.src]), edges.type)
    return [_call(load, trained, lambda x, w, r: ids(w, r, x, "add" if op == "sum" else op))]


def gather(load: Load, op: str, trained: Sequence[str] = ()) -> list[Reducer]:
    """Compute relational SpMM as a gather and `index_add_`, or for max `scatter_reduce_`."""
    edges = load.edges

    def forward(x: Tensor, weight: Tensor, relation: Tensor) -> Tensor:
        assert edges.type is not None
        gathered = x.index_select(0, edges.src) * relation.index_select(0, edges.type)
        messages, out = weight[:, None] * gathered, torch.zeros_like(x)
        if op == "sum":
            return out.index_add_(0, edges.dst, messages)
        index = edges.dst[:, None].expand_as(messages)
        return out.scatter_reduce_(0, index, messages, "amax", include_self=False)

    return [_call(load, trained, forward)]


def gspmm(load: Load, op: str, trained: Sequence[str] = ()) -> list[Reducer]:
    """Call `gspmm` with a weight per edge."""
    return [_call(load, trained, lambda x, w, _: keyreduce.gspmm(load.graph, "mul", op, x, w))]


def aggregate(load: Load, hag: keyreduce.hag.Hag | None, trained: Sequence[str]) -> list[Reducer]:
    """Sum each node's neighbours through `hag`, or by `gspmm` if `hag` is None."""
    if hag is None:
        return [
            _call(load, trained, lambda x, *_: keyreduce.gspmm(load.graph, "copy_lhs", "sum", x))
        ]
    return [_call(load, trained, lambda x, *_: keyreduce.hag.aggregate(hag, x))]


def _matrices(load: Load) -> list[Tensor]:
    """Build the CSR matrix with int64 and with int32 ids. torch needs duplicate edges added up."""
    edges = load.edges
    ids, size = torch.stack([edges.dst, edges.src]), (edges.nodes, edges.nodes)
    matrix = torch.sparse_coo_tensor(ids, load.weight, size).coalesce().to_sparse_csr()
    parts = matrix.crow_indices().int(), matrix.col_indices().int(), matrix.values()
    return [matrix, torch.sparse_csr_tensor(*parts, size)]


def sparse_mm(load: Load, op: str, trained: Sequence[str] = ()) -> list[Reducer]:
    """Call `torch.sparse.mm` through MKL or cuSPARSE, and through torch's native CPU kernel."""
    x = load.x.detach().requires_grad_("x" in trained)

    def run(matrix: Tensor, reduce: tuple[str, ...]) -> list[Tensor]:
        out: Tensor = torch.sparse.mm(matrix, x, *reduce)
        if not trained:
            return [out]
        leaves = [x if name == "x" else matrix for name in trained]
        gradients = torch.autograd.grad(out, leaves, load.upstream)
        return [out, *(one.values() if one.is_sparse_csr else one for one in gradients)]

    # Naming a reduction selects the native kernel, which exists only on the CPU.
    native = [("sum",)] if x.is_cpu else []
    reduces = [(), *native] if op == "sum" else [("amax",)]
    matrices = [matrix.requires_grad_("weight" in trained) for matrix in _matrices(load)]
    variants: list[Reducer] = [
        partial(run, matrix, reduce) for matrix in matrices for reduce in reduces
    ]
    # With int32 ids, the native kernel gets the gradient of x wrong.
    return variants[:-1] if trained and native else variants


def embedding_bag(load: Load) -> list[Reducer]:
    """Call `embedding_bag` with a weight per edge."""

    def run(ids: Tensor, starts: Tensor) -> list[Tensor]:
        bag = torch.nn.functional.embedding_bag
        return [bag(ids, load.x, starts, mode="sum", per_sample_weights=load.weight)]

    src, starts = load.edges.src, load.edges.offsets()[:-1]
    return [partial(run, src.to(kind), starts.to(kind)) for kind in (torch.int64, torch.int32)]


def gsddmm(load: Load) -> list[Reducer]:
    """Compute out[e] = dot(x[src[e]], upstream[dst[e]]) by `gsddmm`."""
    return [lambda: [keyreduce.gsddmm(load.graph, "dot", load.x, load.upstream).view(-1)]]


def indexed_dot(load: Load) -> list[Reducer]:
    """Compute the dot products of `gsddmm` by gathering the rows of both ends of every edge."""
    src, dst = load.edges.src, load.edges.dst
    return [lambda: [(load.x.index_select(0, src) * load.upstream.index_select(0, dst)).sum(1)]]


def sampled_addmm(load: Load) -> list[Reducer]:
    """Compute the dot products of `gsddmm` by `torch.sparse.sampled_addmm`."""

    def run(matrix: Tensor) -> list[Tensor]:
        return [torch.sparse.sampled_addmm(matrix, load.upstream, load.x.T, beta=0).values()]

    return [partial(run, matrix) for matrix in _matrices(load)]
