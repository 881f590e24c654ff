"""The graph class, which caches the formats that it builds.

A *view* is the list of edges grouped by source, destination or type. A set of views is an integer
with one bit for each, as in `ViewSet` of torch_ops/graph/graph.hpp. An operator cannot change its
arguments, so the cache is kept here, and asks the operator `_graph_keep` for what it lacks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ._arguments import Device, DType, check_types
from ._stored import moved, sent_in_one_piece, to_cpu, to_cuda
from ._torch_sparse import edges_of_matrix, matrix_of_edges
from ._tracing import has_fixed_sizes, traced_size


def towards(axis: str) -> int:
    """Return the set that holds only the view needed to aggregate towards `axis`.

    The axes are sources ("u"), destinations ("v"), types ("t") and edges ("e"). This is `view_set`
    in C++. Any other word gives the empty set, and is refused later by the operator.
    """
    return 2 if axis == "v" else 1 if axis == "u" else 8 if axis == "e" else 4 if axis == "t" else 0


def for_dots() -> int:
    """Return the bit that stands for whichever view a dot follows: `view_for_dots` in C++."""
    return 64


def partitioned(views: int) -> int:
    """Return the partitioned forms of those `views` that are by source or by destination."""
    by_source_or_destination, number_of_axes = 0b11, 4
    return (views & by_source_or_destination) << number_of_axes


def _row_bytes(gathered: Tensor | None) -> int:
    """Return the bytes in a row of `gathered`, or 0 where partitions cannot help."""
    if gathered is not None and gathered.is_cpu and gathered.numel() > 1:
        return gathered.numel() // gathered.shape[0] * gathered.element_size()
    return 0


class Schedule(NamedTuple):
    """How the CPU goes over the edges, so that the rows that it gathers stay in its caches.

    Attributes:
        tile: The number of columns that one pass over the edges handles.
        partitions: The number of ranges into which the gathered nodes are cut. Each gets a pass.
    """

    tile: int
    partitions: int


@sent_in_one_piece
class SparseGraph:
    """A directed graph, which may be bipartite and have a type per edge.

    Ids are int32 or int64, and are checked and copied when the graph is built. Other formats, such
    as CSR and CSC, are built when they are first needed, and are cached. This is a TorchScript
    class, so a scripted `forward` can build a graph. To keep one in a module, use
    `Buffers(graph.prepare().tensors())`.

    Args:
        size: The number of sources and of destinations.
        src_ids, dst_ids: The two ends of each edge, for COO.
        csrc_ids: The offsets of CSR, to go with `dst_ids`.
        cdst_ids: The offsets of CSC, to go with `src_ids`.
        edge_type: The relation of each edge, for `rspmm`.
        num_types: The number of relations. By default it is one more than the greatest type.
    """

    def __init__(
        self,
        size: tuple[int, int],
        src_ids: Tensor | None = None,
        dst_ids: Tensor | None = None,
        csrc_ids: Tensor | None = None,
        cdst_ids: Tensor | None = None,
        edge_type: Tensor | None = None,
        num_types: int | None = None,
        _stored: list[Tensor] | None = None,
        _checked: bool = False,
    ) -> None:
        # TorchScript can create an object only through __init__, so loading needs `_stored`.
        # `_checked` says that an operator has just returned those tensors.
        if _stored is None:
            if not torch.jit.is_scripting():
                check_types(
                    "SparseGraph",
                    {
                        "size": size,
                        "src_ids": src_ids,
                        "dst_ids": dst_ids,
                        "csrc_ids": csrc_ids,
                        "cdst_ids": cdst_ids,
                        "edge_type": edge_type,
                        "num_types": num_types,
                    },
                )
                size = traced_size("num_src", size[0]), traced_size("num_dst", size[1])
                num_types = traced_size("num_types", num_types)
            tensors: list[Tensor] = torch.ops.reduce._graph(
                size[0], size[1], src_ids, dst_ids, csrc_ids, cdst_ids, edge_type, num_types
            )
        elif _checked:
            tensors = _stored
        else:
            tensors = torch.ops.reduce._graph_load(_stored)
        self._tensors = tensors
        # The set of views that `_with` need not ask for again. Pickles hold this attribute.
        self._present = 0

    @staticmethod
    def from_edge_index(
        edge_index: Tensor,
        num_nodes: int,
        edge_type: Tensor | None = None,
        num_types: int | None = None,
    ) -> "SparseGraph":
        """Build a graph from `[2, edges]` ids, whose row 0 holds the sources."""
        if not torch.jit.is_scripting():
            check_types(
                "SparseGraph.from_edge_index",
                {
                    "edge_index": edge_index,
                    "num_nodes": num_nodes,
                    "edge_type": edge_type,
                    "num_types": num_types,
                },
            )
            num_nodes = traced_size("num_nodes", num_nodes)
            num_types = traced_size("num_types", num_types)
        tensors = torch.ops.reduce._graph_of_edge_index(edge_index, num_nodes, edge_type, num_types)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors, True)

    @staticmethod
    def from_tensors(tensors: list[Tensor]) -> "SparseGraph":
        """Restore a graph from the result of `tensors()`, in this release or an earlier one."""
        if not torch.jit.is_scripting():
            check_types("SparseGraph.from_tensors", {"tensors": tensors})
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors, False)

    @staticmethod
    @torch.jit.unused
    def from_torch_sparse(matrix: Tensor) -> tuple["SparseGraph", Tensor]:
        """Return the graph and the values of a COO, CSR or CSC matrix `[destinations, sources]`.

        `gspmm(graph, "mul", "sum", x, values)` is then `matrix @ x`. Python only.
        """
        ids, values = edges_of_matrix(matrix)
        return SparseGraph((matrix.shape[1], matrix.shape[0]), **ids), values

    @torch.jit.unused
    def to_torch_sparse(
        self, values: Tensor | None = None, layout: torch.layout | None = None
    ) -> Tensor:
        """Return the matrix `[destinations, sources]`, in which duplicate edges add up.

        Python only.

        Args:
            values: One value per edge. By default they are all 1.
            layout: `torch.sparse_coo`, which is the default, `sparse_csr` or `sparse_csc`.
        """
        size = (self.num_dst_nodes, self.num_src_nodes)
        return matrix_of_edges(*self.coo(), size, values, layout)

    def tensors(self) -> list[Tensor]:
        """Return the graph, with its cached formats, as tensors to save in a private layout."""
        return list(self._tensors)

    def to(self, device: Device, non_blocking: bool = False) -> "SparseGraph":
        """Return the same graph on `device`. `non_blocking` is as for a tensor."""
        # Loading makes this CUDA stream wait for views that another stream is building.
        ready: list[Tensor] = torch.ops.reduce._graph_load(self._tensors)
        tensors = moved("SparseGraph.to", ready, device, non_blocking)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors, True)

    cpu = to_cpu
    cuda = to_cuda

    def prepare(self, backward: bool = True) -> "SparseGraph":
        """Build every format that a forward pass can need, and return the graph itself.

        If `backward` is true, also build those that derivatives can need. A graph caches nothing
        while it is compiled, exported, transformed by `torch.func` or captured in a CUDA graph, so
        call this beforehand.
        """
        if not torch.jit.is_scripting():
            check_types("SparseGraph.prepare", {"backward": backward})
        self._tensors = torch.ops.reduce._graph_prepare(self._tensors, backward)
        return self

    def schedule(self, width: int, dtype: DType | None = None, sweep: str = "spmm") -> Schedule:
        """Return the schedule that features with `width` numbers per node get.

        Args:
            width: The number of columns, counting all heads.
            dtype: The type of the features. By default it is float32.
            sweep: The operation. It is "spmm" for `gspmm` and `rspmm`, "transposed" for the
                gradient of their input, or "sddmm" for a dot.
        """
        if not torch.jit.is_scripting():
            check_types("SparseGraph.schedule", {"width": width, "dtype": dtype, "sweep": sweep})
        tile, partitions = torch.ops.reduce._graph_schedule(
            self._tensors, width, torch.float32 if dtype is None else dtype, sweep
        )
        return Schedule(tile, partitions)

    def with_schedule(
        self, tile: int | None = None, partitions: int | None = None
    ) -> "SparseGraph":
        """Return the same graph with a fixed tile, a fixed number of partitions up to 32, or both.

        The cost model chooses whichever is `None`. Sums change only in their rounding.
        """
        if not torch.jit.is_scripting():
            check_types("SparseGraph.with_schedule", {"tile": tile, "partitions": partitions})
        tensors = torch.ops.reduce._graph_with_schedule(self._tensors, tile, partitions)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors, True)

    def select_edges(self, mask: Tensor) -> "SparseGraph":
        """Return the graph of the edges where the bool `mask` is true. Nothing is sorted again."""
        if not torch.jit.is_scripting():
            check_types("SparseGraph.select_edges", {"mask": mask})
        tensors = torch.ops.reduce._graph_select(
            self._with(towards("u") | towards("v") | towards("t"), None), mask
        )
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors, True)

    def reverse(self) -> "SparseGraph":
        """Return the graph with every edge turned round. The edges keep their order and types.

        It shares the formats that are cached so far, so nothing is sorted again.
        """
        tensors = torch.ops.reduce._graph_reverse(self._tensors)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors, True)

    def in_degrees(self) -> Tensor:
        """Return the number of edges into each destination, as int64."""
        result: Tensor = torch.ops.reduce._graph_degrees(self._with(towards("v"), None), False)
        return result

    def out_degrees(self) -> Tensor:
        """Return the number of edges from each source, as int64."""
        result: Tensor = torch.ops.reduce._graph_degrees(self._with(towards("u"), None), True)
        return result

    def coo(self) -> tuple[Tensor, Tensor]:
        """Return `(src_ids, dst_ids)`, in the order in which the caller listed the edges."""
        result: tuple[Tensor, Tensor] = torch.ops.reduce._graph_coo(self._with(towards("e"), None))
        return result

    def csr(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return `(csrc_ids, dst_ids, edge_ids)`. `edge_ids` index the caller's list of edges."""
        result: tuple[Tensor, Tensor, Tensor] = torch.ops.reduce._graph_compressed(
            self._with(towards("u"), None), True
        )
        return result

    def csc(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return `(cdst_ids, src_ids, edge_ids)`. `edge_ids` index the caller's list of edges."""
        result: tuple[Tensor, Tensor, Tensor] = torch.ops.reduce._graph_compressed(
            self._with(towards("v"), None), False
        )
        return result

    @property
    def num_src_nodes(self) -> int:
        """The number of sources."""
        sources, _, _ = self._sizes()[:3]
        return sources

    @property
    def num_dst_nodes(self) -> int:
        """The number of destinations."""
        _, destinations, _ = self._sizes()[:3]
        return destinations

    @property
    def num_edges(self) -> int:
        """The number of edges, duplicates included."""
        _, _, edges = self._sizes()[:3]
        return edges

    @property
    def num_types(self) -> int | None:
        """The number of relations, or `None` for a graph without edge types."""
        sizes = self._sizes()
        return sizes[3] if len(sizes) > 3 else None

    @property
    def edge_type(self) -> Tensor | None:
        """The relation of each edge, or `None`."""
        types: list[Tensor] = torch.ops.reduce._graph_edge_type(self._tensors)
        return types[0] if len(types) > 0 else None

    def _sizes(self) -> list[int]:
        """Return the numbers of sources, destinations, edges and, if there are any, types."""
        return [size.shape[0] for size in torch.ops.reduce._graph_sizes(self._tensors)]

    def _with(self, wanted: int, gathered: Tensor | None) -> list[Tensor]:
        """Build and cache the `wanted` views, and return the graph's tensors.

        `gathered` holds the node rows that the operator will read. If they are wide, the graph also
        caches partitioned views. All this only saves time: an operator that lacks a view builds it
        for that one call.
        """
        if not torch.jit.is_scripting():
            # A trace can cache nothing, and asking for the bytes of a row would freeze its width.
            if not has_fixed_sizes(self._tensors[0] if gathered is None else gathered):
                return self._tensors
        needed = wanted if gathered is None else wanted | partitioned(wanted)
        if needed & self._present != needed:
            row_bytes = _row_bytes(gathered)
            tensors, ready = torch.ops.reduce._graph_keep(self._tensors, wanted, row_bytes)
            self._tensors = tensors
            self._present = ready
        return self._tensors

    @torch.jit.unused
    def __repr__(self) -> str:
        types = "" if self.num_types is None else f", num_types={self.num_types}"
        return (
            f"SparseGraph(size=({self.num_src_nodes}, {self.num_dst_nodes}), "
            f"num_edges={self.num_edges}{types}, device={self._tensors[0].device})"
        )
