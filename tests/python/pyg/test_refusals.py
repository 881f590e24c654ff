"""Bad input to a fused layer is an error. PyG itself is optional."""

import inspect

import pytest
import torch
from keyreduce import SparseGraph
from support.processes import run_python
from support.pyg import ours, theirs

pytestmark = pytest.mark.no_kernels
X, EDGES, TYPES = torch.ones(3, 2), torch.tensor([[0, 1], [1, 2]]), torch.tensor([0, 1])
PNA = {"aggregators": ["mean"], "scalers": ["identity"], "deg": torch.tensor([1, 2])}
REQUIRED = {"GCNConv": {}, "GATConv": {}, "RGCNConv": {"num_relations": 2}, "PNAConv": PNA}
each_layer = pytest.mark.parametrize("name", REQUIRED)


def layer(name, **options):
    return getattr(ours, name)(2, 2, **{**REQUIRED[name], **options})


def call(module, edge_index=EDGES):
    return module(X, edge_index, *([TYPES] if isinstance(module, ours.RGCNConv) else []))


def test_the_public_names():
    """A name may be added. None may go."""
    aggregations = "DegreeScaler Max Mean Min Mul Multi PowerMean Softmax Std Sum Var".split()
    listed = {*REQUIRED, *(f"{name}Aggregation" for name in aggregations)}
    assert {name for name in vars(ours) if name[0] != "_"} == set(ours.__all__) == listed


@pytest.mark.parametrize("name", ours.__all__)
def test_the_arguments_are_those_of_pyg(name):
    def parameters(function):
        found = inspect.signature(function).parameters.values()
        return [(one.name, one.default, one.kind) for one in found]

    mine, original = getattr(ours, name), getattr(theirs, name)
    assert issubclass(mine, original)
    assert mine.__doc__
    for method in ("__init__", "forward"):
        assert parameters(getattr(mine, method)) == parameters(getattr(original, method))


@each_layer
def test_bad_edges(name):
    module = layer(name)
    for bad in ([[0, 3], [1, 2]], [[0, 1], [1, -1]], [[0, 7], [1, 7]]):
        with pytest.raises(IndexError):
            call(module, torch.tensor(bad))
    with pytest.raises(ValueError, match=r"\[2, edges\], got \[3, 2\]"):
        call(module, torch.zeros(3, 2, dtype=torch.long))
    with pytest.raises(TypeError, match="int"):
        call(module, EDGES.float())
    with pytest.raises(TypeError, match=r"edge_index must be a tensor .*got list"):
        call(module, EDGES.tolist())
    with pytest.raises(ValueError, match="sends from 4 nodes to 4, but the features need"):
        call(module, SparseGraph.from_edge_index(EDGES, 4))


def test_bad_edge_data():
    for module, rows in [
        (layer("GCNConv"), torch.ones(1)),
        (layer("GATConv", edge_dim=2), torch.ones(1, 2)),
        (layer("PNAConv", edge_dim=2), torch.ones(3, 2)),
        (layer("RGCNConv"), TYPES[:1]),
    ]:
        with pytest.raises(ValueError, match="a row for each of the 2 edges"):
            module(X, EDGES, rows)
    with pytest.raises(ValueError, match="edge_dim is 2"):
        layer("PNAConv", edge_dim=2)(X, EDGES)
    with pytest.raises(ValueError, match="edge_dim is None"):
        layer("PNAConv")(X, EDGES, torch.ones(2, 2))


def test_bad_edge_types():
    module = layer("RGCNConv")
    for bad in (2, -1):
        with pytest.raises(IndexError, match=f"from 0 to 1, got {bad}"):
            module(X, EDGES, torch.tensor([0, bad]))
    with pytest.raises(TypeError, match="vector of integers"):
        module(X, EDGES, TYPES.float())
    with pytest.raises(ValueError, match="got neither"):
        module(X, EDGES)
    with pytest.raises(ValueError, match="got both"):
        module(X, SparseGraph.from_edge_index(EDGES, 3, TYPES), TYPES)
    with pytest.raises(IndexError):
        module(torch.tensor([0, 1, 2]), EDGES, TYPES)  # The layer has embeddings for two ids.


def test_bad_features():
    with pytest.raises(ValueError, match="bipartite"):
        layer("GCNConv")((X, X), EDGES)
    for name, rest in [("GATConv", []), ("RGCNConv", [TYPES]), ("PNAConv", [])]:
        with pytest.raises(ValueError, match=r"x must .*\[3, 1, 2\]"):
            layer(name)(X[:, None], EDGES, *rest)
    with pytest.raises(ValueError, match="size says"):
        layer("GATConv")(X, EDGES, size=(3, 4))
    with pytest.raises(ValueError, match="num_blocks"):
        layer("RGCNConv", num_blocks=2)(None, EDGES, TYPES)


def test_pyg_is_optional():
    source = """
        import sys
        import keyreduce

        print("torch_geometric" in sys.modules)
        sys.modules["torch_geometric"] = None
        try:
            keyreduce.pyg
        except ImportError as error:
            print(error)
    """
    expected = ["False", "keyreduce.pyg needs `pip install torch_geometric`"]
    assert run_python(source).splitlines() == expected
