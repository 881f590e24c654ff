"""Writes the files that every later release must load, into a new folder of tests/fixtures.

Run it with the oldest supported torch, whenever a stored format gets a new version or a pickled
class gets other attributes. The name of the folder chooses what it gets:

    version-N        The tensors of a plan, a graph and a HAG, and programs that use them
    open-plan-N      A plan without its number of rows
    equivariant-N    The tables of `keyreduce.equivariant`, and programs that use them
    scatter-N        Programs that use `keyreduce.scatter`, and plans from an index or offsets
    pickles-N        Pickles of the classes of the first release
    table-pickles-N  Pickles of the equivariant tables, and of plans from an index or offsets
    pyg-N            Pickles of the classes of `keyreduce.pyg`
    accelerated-N    Pickles of accelerated models. Run this once in each environment
                     of `make test-potentials`, with examples/potentials on the PYTHONPATH

Whatever the first release lacks is imported late, so that it too can write pickles-N.
"""

import importlib.util
import io
import lzma
import sys
import tempfile
import zipfile
from pathlib import Path
from unittest import mock

import keyreduce
import torch
from keyreduce import Block, Buffers, Gradient, Plan, SparseGraph, gspmm, rspmm
from support import scriptable_calls
from support.scriptable_calls import all_together, arguments, small_hag, through_a_hag
from support.tracing import Module, script
from torch.fx.experimental.proxy_tensor import make_fx

KEYS = torch.tensor([[7, 0], [3, 0], [7, 1]])


class Model(torch.nn.Module):
    def __init__(self, plan, graph):
        super().__init__()
        self.plan, self.edges = Buffers(plan.tensors()), Buffers(graph.tensors())
        self.hag = Buffers(small_hag().tensors())

    def forward(self, x: torch.Tensor, index: torch.Tensor) -> list[torch.Tensor]:
        graph = SparseGraph.from_tensors(self.edges())
        held = Plan.from_tensors(self.plan()).reduce(rspmm(graph, x[:2], x[:3]))[0]
        results = all_together(x, index)
        results.extend([held, gspmm(graph, "copy_lhs", "max", x[:3]), through_a_hag(x, self.hag())])
        return results


class ScatterModel(torch.nn.Module):
    def forward(self, x: torch.Tensor, index: torch.Tensor) -> list[torch.Tensor]:
        ordered, offsets = index.sort()[0], (index[None] < torch.arange(4)[:, None]).sum(1)
        most, winners = keyreduce.scatter.scatter_max(x, index, 0, None, 4)
        least, losers = keyreduce.scatter.segment_min_csr(x, offsets)
        return [
            most * winners,
            least * losers,
            keyreduce.scatter.scatter_mean(x, index, 0, None, 4),
            keyreduce.scatter.scatter_mul(x, index, 0, None, 4),
            keyreduce.scatter.scatter_std(x, index, 0, None, 4),
            keyreduce.scatter.scatter_softmax(x, index, 0, 4),
            keyreduce.scatter.scatter_log_softmax(x.repeat(1, 16), index, 0, 1e-12, 4)[:, :4],
            keyreduce.scatter.segment_coo(x, ordered, None, 4, "sum"),
            keyreduce.scatter.segment_csr(x, offsets, None, "mean"),
            keyreduce.scatter.gather_coo(x, ordered),
            # An export needs `out` here, and cannot differentiate the copy into it.
            keyreduce.scatter.gather_csr(offsets[1:].double(), offsets, x.new_zeros(x.shape[0])),
            keyreduce.by_index(x.float(), index, 4, "sum", 0, torch.float64),
            scriptable_calls.numbered_plans(x, index),
            scriptable_calls.reverse(x, index),
        ]


def small_plan():
    return Plan(KEYS, 0, [torch.tensor([[0, 1], [2, 1], [1, 0]])])


def small_graph():
    edges, types = torch.tensor([[0, 1, 2], [2, 2, 0]]), torch.tensor([0, 1, 1])
    return SparseGraph.from_edge_index(edges, 3, types)


def main(folder):
    folder.mkdir(parents=True)
    plan, graph = small_plan(), small_graph().with_schedule(2, 2).prepare()
    torch.save(plan.tensors(), folder / "plan.pt")
    torch.save(graph.tensors(), folder / "graph.pt")
    torch.save(small_hag().tensors(), folder / "hag.pt")

    torch.manual_seed(0)
    inputs, model = arguments(7), Model(plan, graph)
    torch.save([inputs, model(*inputs)], folder / "expected.pt")
    save_programs(model, inputs, folder)


def write_equivariant(folder):
    from support.equivariant import Layers, layer_arguments

    folder.mkdir(parents=True)
    torch.manual_seed(0)
    inputs, model = tuple(one.detach() for one in layer_arguments(4, 9)), Layers()
    for name, held in model.named_children():
        torch.save(held(), folder / f"{name}.pt")
    torch.save([inputs, model.weights, model(*inputs)], folder / "expected.pt")
    save_programs(model, inputs, folder)


def write_open_plan(folder):
    """Save the plan that a trace makes from offsets. Only such a plan has format version 2."""
    folder.mkdir(parents=True)
    offsets = torch.tensor([0, 1, 1, 3])
    traced = make_fx(lambda given: Plan.from_offsets(given).tensors())(offsets)
    torch.save(traced(offsets), folder / "plan.pt")


def write_scatter(folder):
    folder.mkdir(parents=True)
    torch.manual_seed(0)
    (x, index), model = arguments(7), ScatterModel()
    leaf = x.clone().requires_grad_()
    results = model(leaf, index)
    gradient = torch.autograd.grad(sum(one.sin().sum() for one in results), leaf)[0]
    torch.save([(x, index), [one.detach() for one in results], gradient], folder / "expected.pt")
    save_programs(model, (x, index), folder)


def write_pickles(folder):
    used, x = small_graph(), torch.tensor([1.0, 2.0, 4.0])
    rspmm(used, x[:2], x)  # It now holds the views of a forward pass, but not those of a backward.
    gradient = Gradient(10 * x, torch.tensor([[0, 1], [2, 1], [1, 0]]), ["sample", "atom"])
    objects = {
        "plan": small_plan(),
        "new graph": small_graph(),
        "used graph": used,
        "prepared graph": small_graph().with_schedule(2, 2).prepare(),
        "hag": small_hag(),
        "block": Block(x, KEYS, ["system", "atom"], {"positions": gradient}),
        "module": torch.nn.Sequential(Buffers(small_plan().tensors())),
        "schedule": keyreduce.Schedule(2, 3),
        "build": keyreduce.BuildInfo("0.1.0", "2.16.0", ["9.0"], "avx2", 4),
    }
    save_objects(objects, folder)


def write_table_pickles(folder):
    from keyreduce.equivariant import Polynomial, RadialTable, TensorProduct

    ones = torch.ones(1, 1, 1, dtype=torch.float64)
    objects = {
        "product": TensorProduct([(1, 1)], [1], [(1, 1)], [(0, 0, 0)], [2 * ones]),
        "polynomial": Polynomial([3 * ones.unsqueeze(0)]),
        "table": RadialTable.fit(lambda distances: distances[:, None] ** 2, 0, 4),
        "from index": Plan.from_index(torch.tensor([0, 2, 2]), 3),
        "from offsets": Plan.from_offsets(torch.tensor([0, 1, 1, 3])),
        "reversed graph": small_graph().prepare().reverse(),
    }
    save_objects(objects, folder)


def write_pyg(folder):
    """Save each class after a call, with its input and its result."""
    importlib.import_module("support.pyg")  # It lets PyG import on a torch without `jit.script`.
    pyg = keyreduce.pyg

    torch.manual_seed(0)
    x, edges = torch.randn(3, 2), torch.tensor([[0, 1, 2], [2, 2, 0]])
    scaled = ["mean", "std"], ["identity", "amplification"], torch.tensor([1, 1, 1])
    special = {
        "GCNConv": (pyg.GCNConv(2, 2, cached=True), (x, edges)),
        "GATConv": (pyg.GATConv(2, 2), (x, edges)),
        "RGCNConv": (pyg.RGCNConv(2, 2, 2), (x, edges, torch.tensor([0, 1, 1]))),
        "PNAConv": (pyg.PNAConv(2, 2, *scaled), (x, edges)),
        "MultiAggregation": (pyg.MultiAggregation(["sum", "max"]), (x, edges[1])),
        "DegreeScalerAggregation": (pyg.DegreeScalerAggregation(*scaled), (x, edges[1])),
    }
    objects = {}
    for name in pyg.__all__:
        module, inputs = special.get(name) or (getattr(pyg, name)(), (x, edges[1]))
        objects[name] = module, inputs, module(*inputs).detach()
    save_objects(objects, folder)


def write_accelerated(folder):
    """Pickle tiny accelerated models, each with an input and the stock model's results."""
    from support import models

    sevennet = {
        "channel": 2,
        "lmax": 1,
        "num_convolution_layer": 2,
        "weight_nn_hidden_neurons": [3],
    }
    nequip = {"num_features": [2, 1, 1], "radial_mlp_width": 3, "type_embed_num_features": 2}
    mace = {"hidden": "1x0e + 1x1o", "max_ell": 1, "correlation": 2, "radial_MLP": [3]}
    tiny = {"sevenn": sevennet, "nequip": nequip, "mace": mace | {"elements": [1, 8]}}
    folder.mkdir(parents=True, exist_ok=True)
    for name in "SevenNet", "NequIP", "MACE", "MACE-density", "MACE-nonlinear":
        needed, package, options = models.MODELS[name]
        path = folder / f"{name}.pt.xz"
        if path.exists() or not importlib.util.find_spec(needed):
            continue
        model = package.model(**options | tiny[needed])
        batch = package.batch(model, [models.small_water()])
        expected = [one.detach() for one in package.predict(model, batch)]
        keyreduce.accelerate(model, tabulate=name != "MACE-nonlinear")
        file = io.BytesIO()
        with mock.patch.object(torch.jit, "save", save_without_paths):
            torch.save((model, batch, expected), file)
        path.write_bytes(lzma.compress(file.getvalue()))


def save_without_paths(scripted, file):
    """e3nn pickles its generated code as TorchScript files."""
    with tempfile.NamedTemporaryFile() as saved:
        scripted.save(saved.name)
        compress(saved.name)
        file.write(Path(saved.name).read_bytes())


def save_objects(objects, folder):
    folder.mkdir(parents=True)
    torch.save(objects, folder / "objects.pt")
    compress(folder / "objects.pt")


def save_programs(model, inputs, folder):
    script(model).save(folder / "scripted.pt")
    compress(folder / "scripted.pt")
    program = torch.export.export(Module(model), inputs).run_decompositions()
    for node in program.graph.nodes:
        for name in ("stack_trace", "nn_module_stack", "from_node", "source_fn_stack", "torch_fn"):
            node.meta.pop(name, None)
    torch.export.save(program, folder / "exported.pt2")
    compress(folder / "exported.pt2")


def compress(path):
    """Also drop the debugging records, which name the paths of the sources."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in parts.items():
            if not name.endswith(".debug_pkl"):
                archive.writestr(name, data)


if __name__ == "__main__":
    target = Path(sys.argv[1])
    writers = {
        "version": main,
        "open-plan": write_open_plan,
        "equivariant": write_equivariant,
        "scatter": write_scatter,
        "pickles": write_pickles,
        "table-pickles": write_table_pickles,
        "pyg": write_pyg,
        "accelerated": write_accelerated,
    }
    writers[target.name.rpartition("-")[0]](target)
