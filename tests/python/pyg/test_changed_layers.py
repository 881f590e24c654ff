"""Whatever a user does to a layer, and however it is called, it gives PyG's result."""

import pytest
import torch
from keyreduce import SparseGraph
from support.pyg import (
    ATTRIBUTES,
    BACKWARDS,
    IN,
    OUT,
    REQUIRED,
    arguments,
    assert_same,
    geometric,
    layers,
    on_a_graph,
    ours,
    small_batch,
    theirs,
    trained,
    twins,
)

pytestmark = pytest.mark.no_kernels
# These options give each layer all the submodules that it can have.
FULL = {
    "GCNConv": {},
    "GATConv": {"heads": 2, "edge_dim": ATTRIBUTES, "residual": True},
    "RGCNConv": {},
    "PNAConv": {"edge_dim": ATTRIBUTES, "towers": 2, "pre_layers": 2, "post_layers": 2},
}
each_layer = pytest.mark.parametrize("name", FULL)


def assert_same_on_edges_and_graph(name, pair, options=None):
    given = arguments(name, *small_batch(), options)
    assert_same(*pair, given)
    assert_same(*pair, given, on_a_graph(name, given))


def by_position(rows):
    """Scale each row by another factor, so that the order of the rows matters."""
    if isinstance(rows, list):
        return list(map(by_position, rows))
    return (rows.movedim(0, -1) * torch.linspace(1, 2, len(rows))).movedim(-1, 0).contiguous()


class Wrapper(torch.nn.Module):
    """Changes a module's result and passes its attributes on, as a LoRA layer does."""

    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def __getattr__(self, name):
        inner = super().__getattr__("inner")
        return inner if name == "inner" else getattr(inner, name)

    def forward(self, *arguments, **keywords):
        return by_position(self.inner(*arguments, **keywords))


def hook(layer, part):
    layer.get_submodule(part).register_forward_hook(lambda _, __, rows: by_position(rows))


def pre_hook(layer, part):
    layer.get_submodule(part).register_forward_pre_hook(lambda _, x: (by_position(x[0]), *x[1:]))


def backward_hook(layer, part):
    layer.get_submodule(part).register_full_backward_pre_hook(
        lambda _, g: tuple(by_position(list(g)))
    )


def wrap(layer, part):
    layer.set_submodule(part, Wrapper(layer.get_submodule(part)))


def patch(layer, part):
    module = layer.get_submodule(part)
    forward = module.forward
    module.forward = lambda *arguments, **keywords: by_position(forward(*arguments, **keywords))


@each_layer
@pytest.mark.parametrize("change", [hook, pre_hook, backward_hook, wrap, patch])
def test_a_change_of_each_submodule(name, change):
    for part, module in list(layers(name, FULL[name])[1].named_modules())[1:]:
        if isinstance(module, torch.nn.ModuleList):
            continue
        pair = layers(name, FULL[name])
        for layer in pair:
            change(layer, part)
        assert_same_on_edges_and_graph(name, pair, FULL[name])


@pytest.mark.parametrize(
    ("name", "part"), [("GATConv", "lin"), ("PNAConv", "lin"), ("PNAConv", "post_nns.1.2")]
)
def test_a_change_of_a_module_that_is_called_anyway_keeps_the_kernels(name, part):
    layer = layers(name, FULL[name])[0]
    wrap(layer, part)
    with torch.autograd.profiler.profile() as profiler:
        layer(*arguments(name, *small_batch(), FULL[name]))
    assert any(event.name.startswith("reduce::") for event in profiler.function_events)


@each_layer
@pytest.mark.parametrize("step", ["message", "aggregate", "update", "propagate"])
def test_a_step_that_is_replaced_on_the_instance(name, step):
    pair = layers(name)
    for layer in pair:
        method = getattr(layer, step)
        setattr(layer, step, lambda *a, method=method, **k: by_position(method(*a, **k)))
    assert_same_on_edges_and_graph(name, pair)


@each_layer
def test_subclasses(name):
    def with_update(package):
        class Updating(getattr(package, name)):
            def update(self, inputs):
                return -inputs

        # PyG caches the code that it generates for a class by the name of that class.
        Updating.__name__ += f"{name}{package is ours}"
        return Updating(IN, OUT, **REQUIRED.get(name, {}))

    def with_propagate(package):
        class Propagating(getattr(package, name)):
            def propagate(self, *arguments, **keywords):
                return -theirs.MessagePassing.propagate(self, *arguments, **keywords)

        return Propagating(IN, OUT, **REQUIRED.get(name, {}))

    for build in (with_update, with_propagate):
        assert_same_on_edges_and_graph(name, twins(build))


@each_layer
def test_the_hooks_of_message_passing(name):
    own = set(dir(theirs.MessagePassing)) - set(dir(torch.nn.Module))
    registers = [one for one in own if one.startswith("register_")]
    assert len(registers) >= 10
    for register in registers:
        pair, calls = layers(name), []
        for layer in pair:
            getattr(layer, register)(lambda layer, *_, calls=calls: calls.append(layer))
        assert_same(*pair, arguments(name, *small_batch()))
        assert calls.count(pair[0]) == calls.count(pair[1])


@pytest.mark.parametrize("name", ["GCNConv", "GATConv", "PNAConv"])
def test_an_explainer_masks_the_edges(name):
    pair, given = layers(name), arguments(name, *small_batch())
    mask = torch.randn(given[1].shape[1]).double()
    for layer in pair:
        geometric.explain.algorithm.utils.set_masks(layer, mask, given[1])
    assert_same(*pair, given)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCNConv", {"aggr": "std"}),
        ("GCNConv", {"decomposed_layers": 2}),
        ("GATConv", {"aggr": "softmax", **BACKWARDS}),
        ("GATConv", {"edge_dim": ATTRIBUTES, "fill_value": "amax"}),
        ("RGCNConv", {"aggr": "var"}),
        ("PNAConv", {"aggregators": ["mean", "mul"]}),
    ],
)
def test_options_without_a_kernel(name, options):
    assert_same_on_edges_and_graph(name, layers(name, options), options)


@pytest.mark.parametrize("options", [{}, BACKWARDS])
@pytest.mark.parametrize("hooked_first", [False, True])
def test_both_paths_share_the_cache_of_gcn(options, hooked_first):
    mine, original = layers("GCNConv", {"cached": True, **options})
    for hooked in (hooked_first, not hooked_first, hooked_first):
        handle = mine.register_message_forward_hook(lambda *_: None)
        if not hooked:
            handle.remove()
        assert_same(mine, original, arguments("GCNConv", *small_batch()))
        handle.remove()


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@pytest.mark.parametrize(
    ("name", "options"),
    [("GCNConv", {}), ("GCNConv", {"cached": True}), ("GATConv", {"heads": 2}), ("PNAConv", {})],
)
def test_a_sparse_adjacency_matrix(name, options, layout):
    adj_t = (torch.rand(9, 9) < 0.4).double().to_sparse(layout=layout)
    pair = layers(name, options)
    for _ in range(2):
        assert_same(*pair, [trained(9, IN), adj_t])


@pytest.mark.parametrize("size", [(9, None), (None, 9), (None, None)])
def test_gat_with_a_size_that_is_left_open(size):
    pair = layers("GATConv", {"add_self_loops": False})
    x, edge_index = trained(9, IN), torch.randint(9, (2, 30))
    for features in (x, (x, None)):
        assert_same(*pair, [features, edge_index, None, size])


def test_gat_on_a_bipartite_graph_by_pygs_path():
    edge_index = torch.stack([torch.randint(9, (40,)), torch.randint(5, (40,))])
    pair, x = layers("GATConv", {"aggr": "std"}), (trained(9, IN), None)
    assert_same(*pair, [x, edge_index, None, (9, 5)], [x, SparseGraph((9, 5), *edge_index)])
    x = trained(9, IN), trained(9, IN)
    assert_same(*layers("GATConv", BACKWARDS), [x, edge_index])


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace():
    mine, original = layers("GCNConv")
    traced = torch.jit._trace.trace(mine, tuple(arguments("GCNConv", *small_batch())))
    assert_same(traced, original, arguments("GCNConv", torch.randint(7, (2, 20)), 7))


class Model(torch.nn.Module):
    def __init__(self, package):
        super().__init__()
        self.conv = package.GCNConv(IN, OUT, add_self_loops=False)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


def test_to_hetero_with_bases():
    keys = [("a", "to", "b"), ("b", "to", "a")]
    pair = twins(lambda p: theirs.to_hetero_with_bases(Model(p), (["a", "b"], keys), 2))
    x = {"a": trained(5, IN), "b": trained(5, IN)}
    edges = {key: torch.randint(5, (2, 12)) for key in keys}
    assert any(isinstance(module, ours.GCNConv) for module in pair[0].modules())
    torch.testing.assert_close(*(module(x, edges) for module in pair))
