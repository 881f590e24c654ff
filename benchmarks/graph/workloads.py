"""Graphs with features. Every contender gets the same edges, sorted by destination and source."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import keyreduce
import numpy as np
import torch
from torch import Tensor


class MissingDataError(Exception):
    """A real graph is not on this machine."""


@dataclass(frozen=True)
class Edges:
    """The edges of a graph whose sources and destinations are the same nodes."""

    name: str
    nodes: int
    src: Tensor
    dst: Tensor
    type: Tensor | None = None
    num_types: int | None = None

    def __len__(self) -> int:
        return len(self.src)

    def in_order(self, order: Tensor) -> "Edges":
        """Give the edges at these positions."""
        types = None if self.type is None else self.type[order]
        return replace(self, src=self.src[order], dst=self.dst[order], type=types)

    def to(self, device: torch.device) -> "Edges":
        """Give the same edges on another device."""
        types = None if self.type is None else self.type.to(device)
        return replace(self, src=self.src.to(device), dst=self.dst.to(device), type=types)

    def sorted(self) -> "Edges":
        """Give the edges by destination, and then by source."""
        return self.in_order((self.dst * self.nodes + self.src).argsort())

    def offsets(self) -> Tensor:
        """Give where each destination starts among sorted edges."""
        return torch.searchsorted(self.dst, torch.arange(self.nodes + 1, device=self.dst.device))

    def graph(self) -> keyreduce.SparseGraph:
        """Build a `SparseGraph` from sorted edges and with the int32 ids that the peers get too."""
        return keyreduce.SparseGraph(
            (self.nodes, self.nodes),
            src_ids=self.src.int(),
            cdst_ids=self.offsets().int(),
            edge_type=None if self.type is None else self.type.int(),
            num_types=self.num_types,
        ).prepare()


def real(name: str) -> Edges:
    """Read a graph from the folder that KEYREDUCE_DATA names. Typed edges get their inverses."""
    path = Path(os.environ.get("KEYREDUCE_DATA", "")) / "graphs" / f"{name}.npz"
    if not path.is_file():
        raise MissingDataError(f"KEYREDUCE_DATA names no folder with graphs/{name}.npz")
    arrays = np.load(path)
    src, dst = torch.from_numpy(arrays["edge_index"]).long()
    nodes = int(arrays["num_nodes"])
    if "edge_type" not in arrays:
        return Edges(name, nodes, src, dst).sorted()
    types, count = torch.from_numpy(arrays["edge_type"]).long(), int(arrays["num_relations"])
    both = torch.cat([src, dst]), torch.cat([dst, src]), torch.cat([types, types + count])
    return Edges(name, nodes, *both, 2 * count).sorted()


def real_and(last: Edges, *names: str) -> Iterator[Edges]:
    """Yield the named real graphs that this machine has, and then `last`."""
    for name in names:
        try:
            yield real(name)
        except MissingDataError as error:
            print(f"{name}: skipped, because {error}")
    yield last


def molecule(scale: float = 1) -> Edges:
    """Give 2000 nodes and 66,000 random edges, as many as a simulation's neighbour list has."""
    nodes = max(round(2000 * scale), 100)
    keys = torch.randperm(nodes * nodes)[: 33 * nodes]
    return Edges("2000 nodes", nodes, keys % nodes, keys // nodes).sorted()


def like_fb15k237(scale: float = 1) -> Edges:
    """Give random edges, as many as FB15k-237 has with its inverses."""
    nodes, edges, types = round(14_541 * scale), round(544_230 * scale), 474
    src, dst = torch.randint(nodes, (2, edges))
    return Edges("random", nodes, src, dst, torch.randint(types, (edges,)), types).sorted()


@cache
def _power_law(nodes: int, edges: int, seed: int) -> Edges:
    generator = torch.Generator().manual_seed(seed)
    labels = [torch.randperm(nodes, generator=generator) for _ in range(2)]
    keys = torch.empty(0, dtype=torch.int64)
    while len(keys) < edges:
        count = edges - len(keys) + edges // 50
        # The node of rank r is drawn in proportion to r ** (-2 / 3).
        src, dst = (
            label[(torch.rand(count, generator=generator).double() ** 3 * nodes).long()]
            for label in labels
        )
        keys = torch.cat([keys, dst * nodes + src]).unique()
    kept = torch.ones(len(keys), dtype=torch.bool)
    kept[torch.randperm(len(keys), generator=generator)[edges:]] = False
    return Edges("large", nodes, keys[kept] % nodes, keys[kept] // nodes)


def large(scale: float = 1, degree: int = 50) -> Edges:
    """Give 100,000 nodes and 5M distinct edges. Both degrees follow a power law of exponent 2.5."""
    nodes = max(round(100_000 * scale), 10 * degree)
    return _power_law(nodes, degree * nodes, torch.initial_seed())


@dataclass(frozen=True)
class Load:
    """Edges with their weights, the features of the nodes and types, and an upstream gradient."""

    edges: Edges
    graph: keyreduce.SparseGraph
    x: Tensor
    weight: Tensor
    relation: Tensor
    upstream: Tensor

    def to(self, dtype: torch.dtype) -> "Load":
        """Give the same features in another type."""
        floats = self.x, self.weight, self.relation, self.upstream
        return Load(self.edges, self.graph, *(tensor.to(dtype) for tensor in floats))


def with_features(edges: Edges, width: int) -> Load:
    """Give the edges random float32 features of this width."""
    shapes = [(edges.nodes, width), (len(edges),), (edges.num_types or 0, width)]
    return Load(edges, edges.graph(), *map(torch.rand, [*shapes, shapes[0]]))
