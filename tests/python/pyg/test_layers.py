"""The fused layers equal PyG's own, in outputs and in derivatives."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from keyreduce import SparseGraph
from support.allocations import largest_allocation
from support.pyg import (
    ATTRIBUTES,
    BACKWARDS,
    IN,
    OUT,
    PNA,
    RELATIONS,
    REQUIRED,
    SCALERS,
    arguments,
    assert_same,
    geometric,
    layers,
    on_a_graph,
    ours,
    results,
    small_batch,
    theirs,
    trained,
    twins,
)
from torch.nn.utils import prune

pytestmark = pytest.mark.no_kernels
EVERYTHING = {
    "aggregators": ["var", "sum", "std", "max", "mean", "min", "sum"],
    "scalers": ["linear", "inverse_linear", *SCALERS],
    "train_norm": True,
}
# Each case is a layer and its options. "weighted" instead says that the call passes edge weights.
CASES = [
    ("GCNConv", {}),
    ("GCNConv", {"weighted": True}),
    ("GCNConv", {"improved": True, "bias": False}),
    ("GCNConv", {"improved": True, "weighted": True, **BACKWARDS}),
    ("GCNConv", {"add_self_loops": False}),
    ("GCNConv", {"normalize": False, "aggr": "max"}),
    ("GCNConv", {"normalize": False, "weighted": True, "aggr": "mean"}),
    ("GATConv", {}),
    ("GATConv", {"heads": OUT, "dropout": 0.4, "residual": True}),
    ("GATConv", {"heads": 3, "concat": False, "negative_slope": 0.5, "bias": False}),
    ("GATConv", {"heads": 2, "add_self_loops": False, "edge_dim": ATTRIBUTES, "aggr": "mean"}),
    ("GATConv", {"heads": 2, "edge_dim": ATTRIBUTES, **BACKWARDS}),
    *[
        ("GATConv", {"heads": 2, "edge_dim": ATTRIBUTES, "fill_value": fill})
        for fill in ["mean", "add", "max", "mul", 0.5, torch.arange(ATTRIBUTES)]
    ],
    ("RGCNConv", {}),
    ("RGCNConv", {"num_bases": 2, "aggr": "add", "bias": False}),
    ("RGCNConv", {"num_blocks": 3, "root_weight": False}),
    ("RGCNConv", {"aggr": "max", **BACKWARDS}),
    ("PNAConv", {}),
    ("PNAConv", EVERYTHING),
    ("PNAConv", {**EVERYTHING, "edge_dim": ATTRIBUTES, "towers": 2}),
    ("PNAConv", {"towers": 3, "divide_input": True, "edge_dim": ATTRIBUTES, **BACKWARDS}),
    ("PNAConv", {"pre_layers": 2, "post_layers": 3, "act": "tanh", "towers": 2}),
    ("PNAConv", {"pre_layers": 3, "edge_dim": ATTRIBUTES, "act": "silu"}),
    ("PNAConv", {"aggregators": ["std"], "scalers": ["attenuation"]}),
]
LAYERS = ["GCNConv", "GATConv", "RGCNConv", "PNAConv"]
each_case = pytest.mark.parametrize(
    ("name", "options"),
    CASES,
    ids=[f"{i}-{name}-{'-'.join(options)}" for i, (name, options) in enumerate(CASES)],
)
each_layer = pytest.mark.parametrize("name", LAYERS)


@each_case
def test_a_batch_of_small_graphs(name, options):
    mine, original = layers(name, options)
    given = arguments(name, *small_batch(), options)
    assert_same(mine, original, given, order=2)
    mine_given = on_a_graph(name, given)
    for _ in range(2):  # The second call reads what the first one cached.
        assert_same(mine, original, given, mine_given)


@pytest.mark.parametrize("options", [{}, EVERYTHING, {"aggregators": ["std"], "towers": 2}])
def test_pna_on_dense_graphs(options):
    """With many edges per node, the layer reduces the neighbours without storing messages."""
    edge_index, nodes = small_batch()
    dense = torch.cat([edge_index, torch.randint(20, (2, 5 * nodes))], 1)
    given = arguments("PNAConv", dense, nodes)
    pair = layers("PNAConv", options)
    assert_same(*pair, given, order=2)
    assert_same(*pair, given, on_a_graph("PNAConv", given))


@each_case
def test_cora(name, options, data_dir):
    cora = np.load(data_dir / "graphs/cora.npz")
    edge_index = torch.from_numpy(cora["edge_index"]).long()
    given = arguments(name, edge_index, int(cora["num_nodes"]), options)
    assert_same(*layers(name, options), given)


@each_layer
def test_float32(name):
    given = arguments(name, *small_batch(), dtype=torch.float32)
    assert_same(*layers(name, dtype=torch.float32), given, tolerance=1e-3)


@each_case
def test_no_edges(name, options):
    given = arguments(name, torch.empty(2, 0, dtype=torch.long), 3, options)
    assert_same(*layers(name, options), given)


@each_layer
def test_no_nodes(name):
    given = arguments(name, torch.empty(2, 0, dtype=torch.long), 0)
    out, *gradients = results(layers(name)[0], given)
    assert out.shape == (0, OUT)
    assert not any(gradient.any() for gradient in gradients)


@each_layer
@pytest.mark.parametrize("form", ["int32", "transposed", "EdgeIndex"])
def test_other_forms_of_edge_index(name, form):
    x, edge_index, *rest = given = arguments(name, *small_batch())
    other = {
        "int32": edge_index.int(),
        "transposed": edge_index.t().contiguous().t(),
        "EdgeIndex": geometric.EdgeIndex(edge_index, sparse_size=(len(x), len(x))),
    }[form]
    assert_same(*layers(name), given, [x, other, *rest])


@each_layer
def test_an_edge_index_may_change_between_calls(name):
    mine, original = layers(name)
    given = arguments(name, *small_batch())
    mine(*given)
    given[1].numpy()[1] = np.roll(given[1].numpy()[1], 1)
    assert_same(mine, original, given)


def test_one_graph_serves_layers_of_all_kinds():
    """What one layer caches for the graph must not mislead another."""
    edge_index, nodes = small_batch()
    types = torch.randint(RELATIONS, (edge_index.shape[1],))
    graph = SparseGraph.from_edge_index(edge_index, nodes, types)
    for name, options in CASES:
        x, _, *rest = arguments(name, edge_index, nodes, options)
        mine, original = ([], [types]) if name == "RGCNConv" else (rest, rest)
        assert_same(*layers(name, options), [x, edge_index, *original], [x, graph, *mine])
    watched = weakref.ref(graph)
    del graph
    gc.collect()
    assert watched() is None


@each_layer
def test_a_graph_trains_after_inference_and_transforms(name):
    mine, original = layers(name)
    given = arguments(name, *small_batch())
    x, graph = on_a_graph(name, given)
    expected = torch.autograd.grad(original(*given).sum(), x)[0]
    torch.testing.assert_close(torch.func.grad(lambda x: mine(x, graph).sum())(x), expected)
    with torch.inference_mode():
        mine(x, graph)
    assert_same(mine, original, given, [x, graph])


@each_layer
def test_initial_parameters_and_copies(name):
    built = []
    for package in (ours, theirs):
        torch.manual_seed(2)
        built.append(getattr(package, name)(IN, OUT, **REQUIRED.get(name, {})).double())
    mine, original = built
    torch.testing.assert_close(mine.state_dict(), original.state_dict(), rtol=0, atol=0)
    assert repr(mine) == repr(original)
    given = arguments(name, *small_batch())
    for other in (copy.deepcopy(mine), pickle.loads(pickle.dumps(mine))):
        assert type(other) is type(mine)
        assert_same(other, original, given)


@each_case
def test_autocast(name, options):
    mine, original = layers(name, options, dtype=torch.float32)
    given = arguments(name, *small_batch(), options, torch.float32)
    expected = original.eval()(*given)
    with torch.autocast("cpu", torch.bfloat16):
        out = mine.eval()(*given)
    out.sum().backward()
    assert (out - expected).norm() < 0.05 * expected.norm()
    assert given[0].grad.isfinite().all()


@pytest.mark.slow
@each_layer
def test_compile(name):
    mine, original = layers(name)
    torch.compiler.reset()
    compiled = torch.compile(mine, backend="aot_eager", fullgraph=name in ("GCNConv", "GATConv"))
    for _ in range(2):
        given = arguments(name, *small_batch())
        assert_same(compiled, original, given)
        assert_same(compiled, original, given, on_a_graph(name, given))


@each_layer
def test_no_pass_stores_a_message_per_edge(name):
    edges = 20_000
    mine, original = layers(name)
    given = arguments(name, torch.randint(50, (2, edges)), 50)
    if name == "RGCNConv":
        given[2] = torch.zeros_like(given[2])
    messages = edges * IN * 8
    assert largest_allocation(lambda: results(mine, given)) < messages / 2
    assert largest_allocation(lambda: results(original, given)) >= messages


@pytest.mark.parametrize(
    ("name", "channels", "options"),
    [
        ("GCNConv", -1, {}),
        ("GATConv", (-1, -1), {"edge_dim": -1}),
        ("PNAConv", IN, {**PNA, "edge_dim": -1}),
    ],
)
def test_lazy_sizes(name, channels, options):
    given = arguments(name, *small_batch(), options)
    mine, original = (getattr(p, name)(channels, OUT, **options).double() for p in (ours, theirs))
    mine(*given)
    original.load_state_dict(mine.state_dict())
    assert_same(mine, original, given)


def test_gcn_with_leading_dimensions():
    edge_index, nodes = small_batch()
    assert_same(*layers("GCNConv"), [trained(2, 3, nodes, IN), edge_index])


def test_gcn_with_a_degree_of_zero():
    edge_index, weight = torch.tensor([[0, 1], [1, 2]]), torch.tensor([2.0, 3.0]).double()
    mine, original = layers("GCNConv", {"add_self_loops": False})
    assert_same(mine, original, [trained(3, IN), edge_index, weight])
    assert all(one.isfinite().all() for one in results(mine, [trained(3, IN), edge_index, weight]))


def test_gcn_keeps_its_first_graph_if_cached():
    mine, original = layers("GCNConv", {"cached": True})
    first, second = (arguments("GCNConv", *small_batch()) for _ in range(2))
    assert_same(mine, original, first)
    assert_same(mine, original, second)
    mine.reset_parameters()
    fresh = theirs.GCNConv(IN, OUT).double()
    fresh.load_state_dict(mine.state_dict())
    assert_same(mine, fresh, second)


def bipartite(sources, destinations):
    return torch.stack([torch.randint(sources, (40,)), torch.randint(destinations, (40,))])


@pytest.mark.parametrize("size", [(9, 5), (5, 9)])
@pytest.mark.parametrize("options", [{}, {"add_self_loops": False, "residual": True}])
def test_gat_on_a_bipartite_graph(size, options):
    edge_index, x = bipartite(*size), (trained(size[0], IN), trained(size[1], 3))
    pair = layers("GATConv", {"heads": 2, **options}, (IN, 3))
    assert_same(*pair, [x, edge_index])
    assert_same(*pair, [x, edge_index], [x, SparseGraph(size, *edge_index)])
    given = [(x[0], None), edge_index, None, size]
    assert_same(*pair, given)
    assert_same(*pair, given, [given[0], SparseGraph(size, *edge_index)])


@pytest.mark.parametrize("options", [{}, BACKWARDS, {"add_self_loops": False}])
def test_gat_returns_its_attention(options):
    mine, original = layers("GATConv", {"heads": 3, **options})
    given = arguments("GATConv", *small_batch())
    expected = original(*given, return_attention_weights=True)
    for one in (given, on_a_graph("GATConv", given)):
        torch.testing.assert_close(mine(*one, return_attention_weights=True), expected)


@pytest.mark.parametrize("options", [{}, {"num_bases": 2, "aggr": "max"}])
def test_rgcn_without_features(options):
    edge_index, nodes = small_batch()
    _, _, types = arguments("RGCNConv", edge_index, nodes)
    pair = layers("RGCNConv", options, nodes)
    for x in (None, torch.randint(nodes, (nodes,))):
        assert_same(*pair, [x, edge_index, types])


def test_rgcn_on_a_bipartite_graph():
    edge_index, types = bipartite(9, 5), torch.randint(RELATIONS, (40,))
    x = trained(9, IN), trained(5, 3)
    pair = layers("RGCNConv", {}, (IN, 3))
    assert_same(*pair, [x, edge_index, types])
    assert_same(*pair, [x, edge_index, types], [x, SparseGraph((9, 5), *edge_index), types])


def test_pna_with_pruned_weights():
    pair = layers("PNAConv")
    for layer in pair:
        prune.l1_unstructured(layer.pre_nns[0][0], "weight", 0.5)
        layer.pre_nns[0][0].weight_orig.data.mul_(2)
    assert_same(*pair, arguments("PNAConv", *small_batch()))


@pytest.mark.filterwarnings("ignore:There exist node types")
def test_inside_hetero_conv():
    key = "author", "writes", "paper"
    pair = twins(
        lambda package: theirs.HeteroConv(
            {key: package.GATConv((IN, 3), OUT, add_self_loops=False)}
        )
    )
    x = {"author": trained(9, IN), "paper": trained(5, 3)}
    edges = {key: bipartite(9, 5)}
    torch.testing.assert_close(*(module(x, edges) for module in pair))
