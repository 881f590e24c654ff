"""Imports PyG and `keyreduce.pyg`, and compares their modules. Without PyG, the importer skips."""

import importlib

import pytest
import torch
from keyreduce import SparseGraph

from support.tracing import script


def _imported(name):
    # torch_geometric calls a function on import that newer releases of torch keep private. It is
    # removed again, so that the other tests run on torch as it is.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.jit, "script", script, raising=False)
        pytest.importorskip("torch_geometric", reason="needs torch_geometric")
        return importlib.import_module(name)


geometric = _imported("torch_geometric")
ours, theirs = _imported("keyreduce.pyg"), geometric.nn


def twins(build, dtype=torch.float64):
    """Build a module from each package, and give both the same random parameters."""
    mine, original = build(ours).to(dtype), build(theirs).to(dtype)
    with torch.no_grad():
        for parameter in original.parameters():
            # Biases start at 0, which would hide a missing term.
            parameter.add_(0.1 * torch.rand_like(parameter))
    mine.load_state_dict(original.state_dict())
    return mine, original


def _floats(arguments):
    leaves = torch.utils._pytree.tree_leaves(arguments)
    return [one for one in leaves if torch.is_tensor(one) and one.requires_grad]


def results(module, arguments, order=1):
    """Give the output, and its derivatives up to `order` for the inputs and all parameters."""
    torch.manual_seed(1)
    leaves = [*_floats(arguments), *module.parameters()]
    found = [module(*arguments)]
    latest = found
    for step in range(order):
        loss = sum((one * torch.randn(one.shape, dtype=one.dtype)).sin().sum() for one in latest)
        more = step + 1 < order
        latest = torch.autograd.grad(loss, leaves, create_graph=more, materialize_grads=True)
        found = [*found, *latest]
    return found


def assert_same(mine, original, arguments, my_arguments=None, order=1, tolerance=1e-8):
    """Check that two modules agree in their outputs and derivatives."""
    got = results(mine, arguments if my_arguments is None else my_arguments, order)
    expected = results(original, arguments, order)
    assert got[0].is_contiguous()
    for one, other in zip(got, expected, strict=True):
        size = other.detach().abs().max().item() if other.numel() else 0
        torch.testing.assert_close(one, other, rtol=tolerance, atol=tolerance * max(1, size))


def trained(*shape, dtype=torch.float64):
    return torch.randn(*shape, dtype=dtype, requires_grad=True)


def small_batch():
    """Give `(edge_index, nodes)` of directed graphs with loops, double edges and lone nodes."""
    graphs = [
        geometric.data.Data(edge_index=torch.randint(nodes, (2, edges)), num_nodes=nodes)
        for nodes, edges in [(5, 12), (1, 0), (9, 7), (1, 2), (14, 60), (3, 0), (20, 45)]
    ]
    batch = geometric.data.Batch.from_data_list(graphs)
    return batch.edge_index, batch.num_nodes


IN, OUT, RELATIONS, ATTRIBUTES = 6, 12, 5, 4
BACKWARDS = {"flow": "target_to_source"}
OPS = ["mean", "min", "max", "std"]
SCALERS = ["identity", "amplification", "attenuation"]
PNA = {"aggregators": OPS, "scalers": SCALERS, "deg": torch.tensor([1, 4, 3, 2])}
REQUIRED = {"RGCNConv": {"num_relations": RELATIONS}, "PNAConv": PNA}


def layers(name, options=None, channels=IN, dtype=torch.float64):
    options = {**REQUIRED.get(name, {}), **(options or {})}
    options.pop("weighted", None)
    return twins(lambda package: getattr(package, name)(channels, OUT, **options), dtype)


def arguments(name, edge_index, nodes, options=None, dtype=torch.float64):
    options, edges = options or {}, edge_index.shape[1]
    given = [trained(nodes, IN, dtype=dtype), edge_index]
    if name == "RGCNConv":
        # The last relation has no edges.
        given.append(torch.randint(RELATIONS - 1, (edges,)))
    elif options.get("weighted"):
        given.append((0.5 + torch.rand(edges, dtype=dtype)).requires_grad_())
    elif "edge_dim" in options:
        given.append(trained(edges, ATTRIBUTES, dtype=dtype))
    return given


def on_a_graph(name, given):
    """Give the same arguments, with a `SparseGraph` for the `edge_index` and its types."""
    x, edge_index, *rest = given
    if name == "RGCNConv":
        return [x, SparseGraph.from_edge_index(edge_index, len(x), rest[0])]
    return [x, SparseGraph.from_edge_index(edge_index, len(x)), *rest]
