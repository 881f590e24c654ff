"""Graphs for training steps. Their edges are sorted by source, as in PyG's data sets."""

from dataclasses import replace

import torch
from graph.workloads import Edges, large, real

BOND_TYPES = 4


def _by_source(edges: Edges) -> Edges:
    return edges.in_order((edges.src * edges.nodes + edges.dst).argsort())


def _with_types(edges: Edges, count: int) -> Edges:
    """Give an untyped graph uniformly random types, which only R-GCN reads."""
    if edges.type is not None:
        return edges
    return replace(edges, type=torch.randint(count, (len(edges),)), num_types=count)


def molecules(count: int) -> Edges:
    """Give a batch of random graphs of 23 nodes and 50 edges on average, like small molecules.

    Each is a branched chain with two more bonds that close rings. Each bond is two edges of one
    uniformly random type.
    """
    bonds, start = [], 0
    for size in torch.randint(13, 34, (count,)).tolist():
        atoms = torch.arange(1, size)
        earlier = (atoms - 1 - (torch.rand(size - 1) < 0.3).long()).clamp(min=0)
        rings = torch.randperm(size - 5)[:2]
        ends = torch.cat([earlier, rings]), torch.cat([atoms, rings + 5])
        bonds.append(start + torch.stack(ends))
        start += size
    first, second = torch.cat(bonds, 1)
    types = torch.randint(BOND_TYPES, (len(first),)).repeat(2)
    src, dst = torch.cat([first, second]), torch.cat([second, first])
    return _by_source(Edges(f"{count} molecules", start, src, dst, types, BOND_TYPES))


def named(name: str) -> Edges:
    """Give a real graph. If it has no types, it gets 4 random ones."""
    return _by_source(_with_types(real(name), BOND_TYPES))


def power_law(scale: float) -> Edges:
    """Give 25,000 nodes and 500,000 edges of 16 types. PyG's PNA needs gigabytes for those."""
    return _by_source(replace(_with_types(large(scale / 4, degree=20), 16), name="power law"))
