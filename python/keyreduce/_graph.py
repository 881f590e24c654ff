"""A graph that keeps the formats that it derives."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._arguments import Device, DType, check_optional_types, check_types, traced_size
from ._stored import moved, sent_in_one_piece
from ._torch_sparse import edges_of_matrix, matrix_of_edges


def towards(axis: str) -> int:
    """Give the bit of a sweep towards sources (u), destinations (v), types (t) or edges (e)."""
    # The operator refuses any other word.
    return 1 << "uvte".find(axis) if axis in "uvte" else 0


class Schedule(NamedTuple):
    """How the CPU goes over the edges, so that the rows that it gathers stay in its caches.

    Attributes:
        tile: The columns that one pass takes.
        partitions: The ranges into which the gathered nodes are cut, with a pass for each.
    """

    tile: int
    partitions: int


@sent_in_one_piece
class SparseGraph:
    """A directed graph, which may be bipartite and have a type per edge.

    Ids are int32 or int64, and are checked once, here. Other formats are derived when they are
    first needed, and kept. It is a TorchScript class, so a scripted `forward` can build one. To
    keep one in a module, use `Buffers(graph.prepare().tensors())`.

    Args:
        size: The number of sources and of destinations.
        src_ids, dst_ids: Both, for COO. They are copied.
        csrc_ids: With `dst_ids`, for CSR: where the edges of each source start, and their number.
        cdst_ids: With `src_ids`, for CSC. As for CSR, the graph shares the given memory.
        edge_type: The relation of each edge, for `rspmm`.
        num_types: By default, one more than the greatest type.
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
    ) -> None:
        # TorchScript can make an object through __init__ alone, hence the private argument.
        if _stored is None:
            if not torch.jit.is_scripting():
                check_types("SparseGraph", {"size": size})
                check_optional_types(
                    "SparseGraph",
                    {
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
        else:
            tensors = torch.ops.reduce._graph_load(_stored)
        self._tensors = tensors
        # Which of the things that `_with` takes are known to be among the tensors.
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
            name = "SparseGraph.from_edge_index"
            check_types(name, {"edge_index": edge_index, "num_nodes": num_nodes})
            check_optional_types(name, {"edge_type": edge_type, "num_types": num_types})
            num_nodes = traced_size("num_nodes", num_nodes)
            num_types = traced_size("num_types", num_types)
        tensors = torch.ops.reduce._graph_of_edge_index(edge_index, num_nodes, edge_type, num_types)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors)

    @staticmethod
    def from_tensors(tensors: list[Tensor]) -> "SparseGraph":
        """Take back what `tensors()` gave, in this release or an earlier one."""
        if not torch.jit.is_scripting():
            check_types("SparseGraph.from_tensors", {"tensors": tensors})
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors)

    @staticmethod
    @torch.jit.unused
    def from_torch_sparse(matrix: Tensor) -> tuple["SparseGraph", Tensor]:
        """Give the graph of a COO, CSR or CSC matrix `[destinations, sources]`, and its values.

        `gspmm(graph, "mul", "sum", x, values)` is then `matrix @ x`. Python only.
        """
        ids, values = edges_of_matrix(matrix)
        return SparseGraph((matrix.shape[1], matrix.shape[0]), **ids), values

    @torch.jit.unused
    def to_torch_sparse(
        self, values: Tensor | None = None, layout: torch.layout | None = None
    ) -> Tensor:
        """Give the matrix `[destinations, sources]`, in which duplicate edges add up. Python only.

        Args:
            values: One per edge. Ones by default.
            layout: `torch.sparse_coo`, which is the default, `sparse_csr` or `sparse_csc`.
        """
        size = (self.num_dst_nodes, self.num_src_nodes)
        return matrix_of_edges(*self.coo(), size, values, layout)

    def tensors(self) -> list[Tensor]:
        """Give the stored form, with what is derived so far. It is private, and versioned."""
        return list(self._tensors)

    def to(self, device: Device, non_blocking: bool = False) -> "SparseGraph":
        """Give the same graph on `device`. `non_blocking` is as for a tensor."""
        # Loading makes this CUDA stream wait for views that another stream is deriving.
        ready: list[Tensor] = torch.ops.reduce._graph_load(self._tensors)
        tensors = moved("SparseGraph.to", ready, device, non_blocking)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors)

    def prepare(self, backward: bool = True) -> "SparseGraph":
        """Derive now what forward passes, and with `backward` all derivatives, can need.

        A graph keeps nothing while it is compiled, exported, transformed by `torch.func` or
        captured in a CUDA graph, so call this before. Returns the graph itself.
        """
        if not torch.jit.is_scripting():
            check_types("SparseGraph.prepare", {"backward": backward})
        self._tensors = torch.ops.reduce._graph_prepare(self._tensors, backward)
        return self

    def schedule(self, width: int, dtype: DType | None = None, sweep: str = "spmm") -> Schedule:
        """Give the schedule that features with `width` numbers per node get.

        Args:
            width: Of all heads together.
            dtype: float32 by default.
            sweep: "spmm" for `gspmm` and `rspmm`, "transposed" for the gradient of their input, or
                "sddmm" for a dot.
        """
        if not torch.jit.is_scripting():
            check_types("SparseGraph.schedule", {"width": width, "sweep": sweep})
            check_optional_types("SparseGraph.schedule", {"dtype": dtype})
        tile, partitions = torch.ops.reduce._graph_schedule(
            self._tensors, width, torch.float32 if dtype is None else dtype, sweep
        )
        return Schedule(tile, partitions)

    def with_schedule(
        self, tile: int | None = None, partitions: int | None = None
    ) -> "SparseGraph":
        """Give the same graph with a fixed tile, a fixed number of partitions up to 32, or both.

        The cost model chooses what is `None`. Sums change only in their rounding.
        """
        if not torch.jit.is_scripting():
            check_optional_types(
                "SparseGraph.with_schedule", {"tile": tile, "partitions": partitions}
            )
        tensors = torch.ops.reduce._graph_with_schedule(self._tensors, tile, partitions)
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors)

    def select_edges(self, mask: Tensor) -> "SparseGraph":
        """Give the graph of the edges for which the bool `mask` is true, without sorting again."""
        if not torch.jit.is_scripting():
            check_types("SparseGraph.select_edges", {"mask": mask})
        tensors = torch.ops.reduce._graph_select(
            self._with(towards("u") | towards("v") | towards("t"), None), mask
        )
        return SparseGraph((0, 0), None, None, None, None, None, None, tensors)

    def coo(self) -> tuple[Tensor, Tensor]:
        """Give `(src_ids, dst_ids)`, in the order in which the caller listed the edges."""
        result: tuple[Tensor, Tensor] = torch.ops.reduce._graph_coo(self._with(towards("e"), None))
        return result

    def csr(self) -> tuple[Tensor, Tensor, Tensor]:
        """Give `(csrc_ids, dst_ids, edge_ids)`. The last are positions in the caller's order."""
        result: tuple[Tensor, Tensor, Tensor] = torch.ops.reduce._graph_compressed(
            self._with(towards("u"), None), True
        )
        return result

    def csc(self) -> tuple[Tensor, Tensor, Tensor]:
        """Give `(cdst_ids, src_ids, edge_ids)`. The last are positions in the caller's order."""
        result: tuple[Tensor, Tensor, Tensor] = torch.ops.reduce._graph_compressed(
            self._with(towards("v"), None), False
        )
        return result

    @property
    def num_src_nodes(self) -> int:
        """The number of sources."""
        return self._sizes()[0]

    @property
    def num_dst_nodes(self) -> int:
        """The number of destinations."""
        return self._sizes()[1]

    @property
    def num_edges(self) -> int:
        """The number of edges, duplicates included."""
        return self._sizes()[2]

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
        return [size.shape[0] for size in torch.ops.reduce._graph_sizes(self._tensors)]

    def _with(self, wanted: int, gathered: Tensor | None) -> list[Tensor]:
        """Give the tensors, after deriving and keeping what the `wanted` sweeps need.

        `gathered` holds the rows of nodes that it reads, which may call for partitions. This only
        saves time: an operator derives what it misses, for that call alone.
        """
        if not torch.jit.is_scripting():
            if torch.compiler.is_compiling() or torch.jit.is_tracing():
                return self._tensors
        partitioned = 0 if gathered is None else (wanted & 3) << 4
        if (wanted | partitioned) & self._present != wanted | partitioned:
            row_bytes = 0
            if gathered is not None and gathered.is_cpu and gathered.numel() > 1:
                row_bytes = gathered.numel() // gathered.shape[0] * gathered.element_size()
            tensors, present = torch.ops.reduce._graph_keep(self._tensors, wanted, row_bytes)
            self._tensors = tensors
            self._present = present
        return self._tensors

    @torch.jit.unused
    def __repr__(self) -> str:
        types = "" if self.num_types is None else f", num_types={self.num_types}"
        return (
            f"SparseGraph(size=({self.num_src_nodes}, {self.num_dst_nodes}), "
            f"num_edges={self.num_edges}{types}, device={self._tensors[0].device})"
        )
