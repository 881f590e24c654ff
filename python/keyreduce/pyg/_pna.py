"""Principal neighbourhood aggregation. In each tower, PyG computes

    m[e]   = pre([x[v], x[u], encoder(edge_attr[e])])            for each edge e = u → v
    out[v] = post([x[v], scale_s(degree[v]) * op_a(m[e] into v)])  for each scaler s and op a

Both networks begin with a linear map, which allows three savings:

- The first map of `pre` is `A x[v] + B x[u] + C encoder(edge_attr[e]) + b`. Its first two terms are
  computed per node, and not per edge.
- If `pre` has no further layer, the shift `A x[v] + b` is the same for all edges into v. It moves
  a mean, min or max by itself, a sum by the degree times itself, and leaves var and std alone. It
  is therefore left out of the messages, and merged into the weights of `post`.
- The scales depend on the degree alone. So the first map of `post` has, for each degree, the one
  matrix `Σ_s scale_s(degree) W[s]`. The nodes are sorted by degree, each run of them is multiplied
  by its matrix, and the scaled copies of the aggregates are never formed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import torch_geometric.nn as original
from torch import Tensor
from torch.nn import functional

from .._graph import SparseGraph
from .._guard import is_plain
from .._message_passing import gspmm
from .._plan import Plan
from ._aggregations import LEAST_STD, has_plain_fusion, op_of, thresholded
from ._edges import Edges
from ._layer import SameNameAsPyG, check_rows, for_pyg, is_plain_linear, may_fuse, name_of

# Up to this mean degree, it is faster to store the messages for one `reduce_many` than to call
# `gspmm` for each op. They then take less memory than the usual four aggregates do.
_FEW_EDGES_PER_NODE = 3
# Each takes the degrees, and the module that holds the averages over the training set.
_SCALERS: dict[str, Callable[[Tensor, Any], Tensor]] = {
    "identity": lambda d, _: torch.ones_like(d),
    "amplification": lambda d, norms: (d + 1).log() / norms.avg_deg_log,
    "attenuation": lambda d, norms: norms.avg_deg_log / (d.clamp(min=1) + 1).log(),
    "linear": lambda d, norms: d / norms.avg_deg_lin,
    "inverse_linear": lambda d, norms: norms.avg_deg_lin / d.clamp(min=1),
}


class _Sorted(NamedTuple):
    """The graph after its nodes were renumbered in the order of their degrees.

    Attributes:
        nodes: A plan whose `broadcast` sorts the rows of the nodes, and whose `reduce` undoes that.
        degrees: The degree of each node, in the new order.
        distinct, counts: The degrees that occur, and the number of nodes with each.
        edges: The edges as a graph. If messages are stored, the plans that group them by source and
            by destination instead.
    """

    nodes: Plan
    degrees: Tensor
    distinct: Tensor
    counts: list[int]
    edges: SparseGraph | tuple[Plan, Plan]


class PNAConv(SameNameAsPyG, original.PNAConv):
    """PyG's `PNAConv`, which is fused if its aggregators are sum, mean, min, max, var or std.

    With `pre_layers=1` and no edge attributes, its memory does not grow with the edges times the
    channels.
    """

    def forward(
        self, x: Tensor, edge_index: Tensor | SparseGraph, edge_attr: Tensor | None = None
    ) -> Tensor:
        """Convolve `x [nodes, in_channels]`. Give `edge_attr` if the layer has an `edge_dim`."""
        ops = self._ops()
        if not (
            ops and self._has_plain_networks() and may_fuse(self, original.PNAConv, edge_index)
        ):
            unfused: Tensor = super().forward(x, for_pyg(edge_index), edge_attr)
            return unfused
        if x.dim() != 2 or x.shape[1] != self.in_channels:
            raise ValueError(
                f"{name_of(self)}: x must have the shape [nodes, {self.in_channels}], got "
                f"{list(x.shape)}"
            )
        if (edge_attr is None) != (self.edge_dim is None):
            raise ValueError(
                f"{name_of(self)}: edge_attr must be given if and only if the layer has an "
                f"edge_dim, but edge_dim is {self.edge_dim}"
            )
        edges = Edges(self, edge_index, (x.shape[0], x.shape[0]))
        if edge_attr is not None:
            check_rows(self, "edge_attr", edge_attr, edges.count)
        is_sparse = edges.count <= _FEW_EDGES_PER_NODE * x.shape[0]
        stores = edge_attr is not None or any(len(pre) > 1 for pre in self.pre_nns) or is_sparse
        graph = edges.derived(("by degree", stores), lambda: _sorted(edges, stores))

        scales, x = self._scales(graph.distinct), graph.nodes.broadcast(x)
        inputs = x.split(self.F_in, 1) if self.divide_input else [x] * self.towers
        outs = []
        for pre, post, own in zip(self.pre_nns, self.post_nns, inputs, strict=True):
            aggregates, shift = self._aggregate(pre, graph, ops, own, edge_attr)
            rows = torch.cat([*aggregates, own, own.new_ones(own.shape[0], 1)], 1)
            matrices = self._matrices(post[0], ops, scales, shift)
            runs = zip(rows.split(graph.counts), matrices.unbind(), strict=True)
            # The remaining modules are called, so they must get the nodes in the caller's order.
            first = graph.nodes.reduce(torch.cat([run.mm(matrix) for run, matrix in runs]))[0]
            outs.append(_after_first(post, first))
        out: Tensor = self.lin(outs[0] if len(outs) == 1 else torch.cat(outs, 1))
        return out

    def _ops(self) -> list[str]:
        """Return the op of each aggregator, or nothing if the aggregation cannot be fused."""
        scaled = self.aggr_module
        if not is_plain(scaled, *_either("DegreeScalerAggregation")):
            return []
        multi = scaled.aggr
        if not is_plain(multi, *_either("MultiAggregation")) or multi.mode != "cat":
            return []
        if not has_plain_fusion(multi) or not all(name in _SCALERS for name in scaled.scaler):
            return []
        ops = [op for op in map(op_of, multi.aggrs) if op is not None]
        return ops if len(ops) == len(multi.aggrs) else []

    def _has_plain_networks(self) -> bool:
        """Return whether each network is a plain list of modules that starts with a linear map."""
        skipped = [] if self.edge_dim is None else [(self.edge_encoder, self.F_in)]
        for networks, width in (self.pre_nns, self.F_in), (self.post_nns, self.F_out):
            if not all(is_plain(one, "torch.Sequential") and len(one) > 0 for one in networks):
                return False
            skipped += [(one[0], width) for one in networks]
        return all(
            is_plain_linear(linear) and linear.bias is not None and len(linear.bias) == width
            for linear, width in skipped
        )

    def _scales(self, degrees: Tensor) -> Tensor:
        """Return `[degrees, scalers]`. A node without edges gets 0, so that it gets no shift."""
        norms = self.aggr_module
        dtype = norms.avg_deg_log.dtype
        degrees = degrees.to(torch.promote_types(dtype, torch.float32))
        scales = torch.stack([_SCALERS[name](degrees, norms) for name in norms.scaler], 1)
        return (scales * degrees.clamp(max=1)[:, None]).to(dtype)

    def _aggregate(
        self, pre: Any, graph: _Sorted, ops: list[str], x: Tensor, edge_attr: Tensor | None
    ) -> tuple[list[Tensor], Tensor | None]:
        """Return one tower's aggregates, and `[A, b]` if its mean, min and max lack the shift."""
        of_dst, of_src, *of_edge = pre[0].weight.split(self.F_in, 1)
        bias = pre[0].bias
        sent = functional.linear(x, of_src)
        if isinstance(graph.edges, SparseGraph):
            aggregates = _aggregate_nodes(graph.edges, sent, ops)
        else:
            by_source, by_destination = graph.edges
            messages = by_source.broadcast(sent)
            if edge_attr is not None:
                encoder = self.edge_encoder.weight
                bias = bias.addmv(of_edge[0], self.edge_encoder.bias)
                if encoder.shape[1] <= self.F_in:
                    rows, matrix = edge_attr, of_edge[0] @ encoder
                else:
                    rows, matrix = functional.linear(edge_attr, encoder), of_edge[0]
                # Autocast does not convert the arguments of an operation in place.
                messages.addmm_(rows.to(messages.dtype), matrix.t().to(messages.dtype))
            if len(pre) > 1:
                messages += by_destination.broadcast(functional.linear(x, of_dst, bias))
                return _aggregate_edges(by_destination, _after_first(pre, messages), ops), None
            aggregates = _aggregate_edges(by_destination, messages, ops)
        if "sum" in ops:
            shifts = graph.degrees[:, None] * functional.linear(x, of_dst, bias)
            results = zip(ops, aggregates, strict=True)
            aggregates = [rows + shifts if op == "sum" else rows for op, rows in results]
        return aggregates, torch.cat([of_dst, bias[:, None]], 1)

    def _matrices(
        self, linear: Any, ops: list[str], scales: Tensor, shift: Tensor | None
    ) -> Tensor:
        """Return for each degree the matrix that does `linear`'s work on `[aggregates, x, 1]`."""
        scalers, width = scales.shape[1], len(ops) * self.F_in
        own, scaled = linear.weight.t().split([self.F_in, scalers * width])
        scaled = scaled.unflatten(0, (scalers, width))
        if shift is None:
            of_x = scaled.new_zeros(scalers, self.F_in + 1, self.F_out)
        else:
            moves = scaled.new_tensor([op in ("mean", "min", "max") for op in ops])
            moved = moves @ scaled.reshape(scalers, len(ops), -1)
            of_x = shift.t() @ moved.view(scalers, self.F_in, self.F_out)
        unscaled = torch.cat([own.new_zeros(width, self.F_out), own, linear.bias[None]])
        mixed = unscaled.flatten().addmm(scales, torch.cat([scaled, of_x], 1).flatten(1))
        return mixed.view(-1, *unscaled.shape)


def _either(name: str) -> tuple[str, str]:
    return f"torch_geometric.{name}", f"keyreduce.{name}"


def _sorted(edges: Edges, stores_messages: bool) -> _Sorted:
    (src, dst), nodes = edges.ends(), edges.size[0]
    degrees, order = dst.bincount(minlength=nodes).sort(stable=True)
    distinct, counts = degrees.unique_consecutive(return_counts=True)
    if nodes == 0:
        # One empty product still gives the weights their gradient of 0.
        distinct = counts = counts.new_zeros(1)
    rank = torch.empty_like(order).scatter_(0, order, torch.arange(nodes, device=order.device))
    src, dst = rank.index_select(0, src), rank.index_select(0, dst)
    renumbered = (
        (Plan.from_index(src, nodes), Plan.from_index(dst, nodes))
        if stores_messages
        else edges.new_graph(edges.size, src, dst)
    )
    return _Sorted(Plan.from_index(order, nodes), degrees, distinct, counts.tolist(), renumbered)


def _aggregate_edges(plan: Plan, messages: Tensor, ops: list[str]) -> list[Tensor]:
    """Reduce the `messages` into each node by each op."""
    results = zip(ops, plan.reduce_many(messages, ops), strict=True)
    return [thresholded(rows) if op == "std" else rows for op, rows in results]


def _aggregate_nodes(graph: SparseGraph, rows: Tensor, ops: list[str]) -> list[Tensor]:
    """Reduce the `rows` of each node's neighbours by each op."""
    has_variance = "var" in ops or "std" in ops
    direct: list[str] = [op for op in ("sum", "mean", "min", "max") if op in ops]
    if has_variance and "mean" not in direct:
        direct.append("mean")
    results = {op: gspmm(graph, "copy_lhs", op, rows) for op in direct}
    if has_variance:
        mean, squares = results["mean"], gspmm(graph, "copy_lhs", "mean", rows * rows)
        results["var"] = squares.addcmul(mean, mean, value=-1)
    if "std" in ops:
        # A floor keeps the derivatives of the root finite where the threshold discards it.
        floor = LEAST_STD**2 / 4
        results["std"] = thresholded(functional.threshold(results["var"], floor, floor).sqrt())
    return [results[op] for op in ops]


def _after_first(network: Any, rows: Tensor) -> Tensor:
    """Apply all modules of a `Sequential` but the first."""
    for module in list(network)[1:]:
        rows = module(rows)
    return rows
