"""Writes the files that every later release must load, into a new folder of tests/fixtures.

Run it with the oldest supported torch, whenever a stored format gets a new version. A folder
named equivariant-N gets the tables of `keyreduce.equivariant`, open-plan-N gets a plan without its
number of rows, and version-N gets the others.
"""

import sys
import zipfile
from pathlib import Path

import torch
from keyreduce import Buffers, Plan, SparseGraph, gspmm, rspmm
from support.equivariant import Layers, layer_arguments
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


def main(folder):
    folder.mkdir(parents=True)
    plan = Plan(KEYS, 0, [torch.tensor([[0, 1], [2, 1], [1, 0]])])
    edges, types = torch.tensor([[0, 1, 2], [2, 2, 0]]), torch.tensor([0, 1, 1])
    graph = SparseGraph.from_edge_index(edges, 3, types).with_schedule(2, 2).prepare()
    torch.save(plan.tensors(), folder / "plan.pt")
    torch.save(graph.tensors(), folder / "graph.pt")
    torch.save(small_hag().tensors(), folder / "hag.pt")

    torch.manual_seed(0)
    inputs, model = arguments(7), Model(plan, graph)
    torch.save([inputs, model(*inputs)], folder / "expected.pt")
    save_programs(model, inputs, folder)


def write_equivariant(folder):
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
    writers = {"equivariant": write_equivariant, "open": write_open_plan}
    writers.get(target.name.split("-")[0], main)(target)
