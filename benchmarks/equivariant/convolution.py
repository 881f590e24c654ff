"""`convolve` beside e3nn's product between a gather and `index_add_`."""

from collections.abc import Callable
from functools import partial

import keyreduce
import torch
from harness.measure import Call, Reducer, race
from harness.report import OURS, Target, compare, verdict
from keyreduce.equivariant import TensorProduct, convolve
from torch import Tensor

from equivariant import passes
from equivariant.layers import LAYERS, layer_of

NODES, EDGES = 200, 10_000
PASSES = {
    "forward": passes.forward,
    "with all gradients": passes.gradients,
    "with second derivatives": passes.second_derivatives,
}


class Load:
    """One layer on a random graph, whose edges are sorted by destination as in a neighbour list."""

    def __init__(
        self, irreps: str, top: int, scale: float, dtype: torch.dtype = torch.float32
    ) -> None:
        self.nodes, edges = max(round(NODES * scale), 1), round(EDGES * scale)
        self.src, self.dst = torch.randint(self.nodes, (2, edges))
        self.dst, device = self.dst.sort().values, self.dst.device
        with torch.device("cpu"):
            self.module = layer_of(irreps, top, dtype).to(device)
        self.product = TensorProduct.from_e3nn(self.module).to(device)
        self.graph = keyreduce.SparseGraph((self.nodes, self.nodes), self.src, self.dst).prepare()
        shapes = [
            (self.nodes, self.module.irreps_out.dim),
            (self.nodes, self.module.irreps_in1.dim),
            (edges, self.module.irreps_in2.dim),
            (edges, self.module.weight_numel),
        ]
        # These are the upstream gradient, the node features, the edge attributes and the weights.
        self.inputs = [torch.randn(shape, dtype=dtype) for shape in shapes]

    def by_e3nn(self, x: Tensor, y: Tensor, weights: Tensor) -> Tensor:
        """Convolve as the model packages do."""
        messages = self.module(x.index_select(0, self.src), y, weights)
        out: Tensor = messages.new_zeros(self.nodes, messages.shape[1])
        return out.index_add_(0, self.dst, messages)

    def ours(self, kind: Callable[[passes.Function], passes.Pass]) -> list[Reducer]:
        """Return one kind of pass through `convolve`."""
        return [partial(kind(partial(convolve, self.graph, self.product)), *self.inputs)]

    def theirs(self, kind: Callable[[passes.Function], passes.Pass]) -> list[Reducer]:
        """Return one kind of pass through e3nn."""
        return [partial(kind(self.by_e3nn), *self.inputs)]

    def limit(self) -> list[Call]:
        """Read the weights once, and write the result once into warm memory."""
        out, weights = torch.empty_like(self.inputs[0]), self.inputs[3].view(-1)
        reads = torch.sum, torch.max, lambda x: torch.dot(x, x)
        return [partial(lambda read: (read(weights), out.fill_(1)), read) for read in reads]


def beside_e3nn(scale: float, seconds: float, memory: bool = False) -> None:
    """Time the three passes of each layer."""
    targets = [
        Target("memory limit", at_most=2.5),
        Target("e3nn", at_least=20),
        Target("e3nn", at_least=12),
    ]
    for name, layer in LAYERS.items():
        load = Load(*layer, scale)
        for (title, kind), target in zip(PASSES.items(), targets, strict=True):
            compare(
                f"convolve: {name}, {title}",
                {OURS: load.ours(kind), "e3nn": load.theirs(kind)},
                [] if memory else [target],
                seconds,
                {"memory limit": load.limit()} if kind is passes.forward else None,
                memory=memory,
                relative_to_largest=True,
            )


def beside_compiled(scale: float, seconds: float) -> None:
    """Time two layers beside e3nn under Inductor. Each takes minutes to compile."""
    for name in "MACE medium", "SevenNet-0":
        load = Load(*LAYERS[name], scale)
        peer = passes.compiled(passes.gradients(load.by_e3nn), load.inputs)
        contenders = {OURS: load.ours(passes.gradients), "compiled e3nn": [peer]}
        title = f"convolve: {name}, with all gradients"
        compare(title, contenders, [], seconds, relative_to_largest=True)


def types_and_channels(scale: float, seconds: float) -> None:
    """Time float64 beside float32, and channel counts beside the next multiple of 32."""
    print("convolve with all gradients: float64 beside float32")
    for name, layer in LAYERS.items():
        loads = {str(dtype): Load(*layer, scale, dtype) for dtype in (torch.float32, torch.float64)}
        single, double = race(
            {key: load.ours(passes.gradients) for key, load in loads.items()}, seconds / 4
        ).values()
        outcome = f"{double / single:.2f}x; target <= 2.2x: {verdict(double <= 2.2 * single)}"
        print(f"  {name:<14}{single:8.2f}{double:8.2f} ms   {outcome}", flush=True)
    print("convolve with all gradients: the layer of MACE medium with other channel counts")
    loads = {str(n): Load(f"{n}x0e + {n}x1o", 3, scale) for n in (24, 32, 56, 64, 100, 128)}
    times = race({key: load.ours(passes.gradients) for key, load in loads.items()}, seconds)
    for key, time in times.items():
        print(f"  {key:>4} channels{time:8.2f} ms{1e3 * time / int(key):8.1f} µs per channel")
