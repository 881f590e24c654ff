"""Whole training steps with the layers of `keyreduce.pyg`, each beside PyG's own."""

import importlib
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import keyreduce
import torch
from graph.workloads import Edges, MissingDataError
from harness.measure import Reducer
from harness.report import OURS, Target, compare
from torch import Tensor, nn

from layers.workloads import molecules, named, power_law

PYG, WIDTH, DEPTH, CLASSES = "PyG", 64, 2, 8
# Builds a layer from the classes of one package, which is the only argument.
Builder = Callable[[Any], nn.Module]


class Classifier(nn.Module):
    """Graph layers with ReLUs, between two linear maps. It classifies each node."""

    def __init__(self, layers: list[nn.Module], width: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(16, width), nn.Linear(width, CLASSES)
        self.layers = nn.ModuleList(layers)

    def forward(self, x: Tensor, *edges: Tensor) -> Tensor:
        x = self.first(x)
        for layer in self.layers:
            x = layer(x, *edges).relu()
        logits: Tensor = self.last(x)
        return logits


def _step(model: Classifier, labels: Tensor, *inputs: Tensor) -> Reducer:
    """Give a step of Adam. It returns the loss, and the norm of the first layer's gradient."""
    optimiser = torch.optim.Adam(model.parameters(), lr=1e-4)

    def step() -> list[Tensor]:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(model(*inputs), labels)
        loss.backward()
        optimiser.step()
        assert model.first.weight.grad is not None
        return [loss.detach(), model.first.weight.grad.norm()]

    return step


def _packages() -> dict[str, Any]:
    # torch_geometric calls a function on import that newer releases of torch keep private.
    keyreduce.enable_torchscript()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "`torch.jit.script` is deprecated")
        return {
            OURS: importlib.import_module("keyreduce.pyg"),
            PYG: importlib.import_module("torch_geometric.nn"),
        }


def _race(
    name: str,
    edges: Edges,
    build: Builder,
    ratio: float | None,
    seconds: float,
    per_edge: tuple[Tensor, ...] = (),
    width: int = WIDTH,
) -> None:
    """Train equal models on the same `edge_index`, from which every layer builds its graph anew."""
    inputs = torch.randn(edges.nodes, 16), torch.stack([edges.src, edges.dst]), *per_edge
    labels = torch.randint(CLASSES, (edges.nodes,))
    models = {
        who: Classifier([build(package) for _ in range(DEPTH)], width)
        for who, package in _packages().items()
    }
    models[OURS].load_state_dict(models[PYG].state_dict())
    compare(
        f"{name}: {edges.name}, {edges.nodes} nodes, {len(edges)} edges",
        {who: [_step(model, labels, *inputs)] for who, model in models.items()},
        [Target(PYG, at_least=ratio)],
        seconds,
    )


def _graphs(scale: float, *names: str) -> Iterator[Edges]:
    """Yield two batches, the named real graphs that this machine has, and a large graph."""
    yield from (molecules(32), molecules(128))
    for name in names:
        try:
            yield named(name)
        except MissingDataError as error:
            print(f"{name}: skipped, because {error}")
    yield power_law(scale)


def gcn(scale: float, seconds: float) -> None:
    """Time `GCNConv`."""
    for edges in _graphs(scale, "cora"):
        _race("gcn", edges, lambda package: package.GCNConv(WIDTH, WIDTH), 1, seconds)


def gat(scale: float, seconds: float) -> None:
    """Time `GATConv` with 8 heads of 8 columns."""
    for edges in _graphs(scale, "cora"):
        _race("gat", edges, lambda package: package.GATConv(WIDTH, WIDTH // 8, 8), 1, seconds)


def _rgcn(edges: Edges) -> Builder:
    return lambda package: package.RGCNConv(WIDTH, WIDTH, edges.num_types)


def rgcn(scale: float, seconds: float) -> None:
    """Time `RGCNConv`, with a whole matrix per relation."""
    for edges in _graphs(scale, "cora", "umls", "wn18rr"):
        assert edges.type is not None
        _race("rgcn", edges, _rgcn(edges), 3, seconds, (edges.type,))


def _pna(edges: Edges, width: int, **options: int) -> Builder:
    histogram = edges.dst.bincount(minlength=edges.nodes).bincount()
    aggregators = ["mean", "min", "max", "std"]
    scalers = ["identity", "amplification", "attenuation"]
    return lambda package: package.PNAConv(width, width, aggregators, scalers, histogram, **options)


def pna(scale: float, seconds: float) -> None:
    """Time `PNAConv` with four aggregators and three scalers."""
    for edges in _graphs(scale, "cora"):
        _race("pna", edges, _pna(edges, WIDTH), 3, seconds)


def pna_towers(scale: float, seconds: float) -> None:
    """Time `PNAConv` at width 75, with 5 towers and 50 attributes per edge."""
    for edges in (molecules(32), molecules(128)):
        build = _pna(edges, 75, towers=5, edge_dim=50)
        _race("pna-towers", edges, build, 3, seconds, (torch.randn(len(edges), 50),), 75)


def _sage(aggregation: Callable[[Any], nn.Module]) -> Builder:
    return lambda package: _packages()[PYG].SAGEConv(WIDTH, WIDTH, aggregation(package))


def aggregations(scale: float, seconds: float) -> None:
    """Time PyG's `SAGEConv`, with only its `aggr=` exchanged."""
    choices: dict[str, Builder] = {
        "mean": lambda package: package.MeanAggregation(),
        "max": lambda package: package.MaxAggregation(),
        "mean, min, max and std": lambda p: p.MultiAggregation(["mean", "min", "max", "std"]),
    }
    for edges in (molecules(128), power_law(scale / 5)):
        for name, aggregation in choices.items():
            _race(f"aggregations, {name}", edges, _sage(aggregation), None, seconds)


SUITES = [gcn, gat, rgcn, pna, pna_towers, aggregations]
