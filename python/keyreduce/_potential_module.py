"""A frozen potential as a torch module."""

import json
from typing import Any

import torch
from keyreduce_runtime import Potential
from torch import Tensor

from ._arguments import check_class


def _convolutions_in(file: bytes) -> int:
    # A safetensors file starts with the length of its header.
    header = json.loads(file[8 : 8 + int.from_bytes(file[:8], "little")])
    layers = json.loads(header["__metadata__"]["keyreduce.potential"])["layers"]
    return sum(layer["kind"] == "convolution" for layer in layers)


class PotentialModule(torch.nn.Module):
    """Gives the energy of each atom, from a frozen potential, on the CPU.

    It scripts, compiles and exports, and the saved program holds the potential. The energies have a
    first derivative by `edge_vectors`. Second derivatives and training need `accelerate`.

    Args:
        potential: What `freeze` or `Potential.load` returns. Calls use torch's number of threads.

    Attributes:
        cutoff: The largest distance at which two atoms are neighbours.
        interaction_range: The distance beyond which no atom affects another's energy. It is the
            cutoff times the number of convolutions.
        elements: The atomic numbers that it knows, in ascending order.
    """

    file: Tensor
    cutoff: float
    interaction_range: float
    elements: list[int]

    def __init__(self, potential: Potential) -> None:
        super().__init__()
        check_class("PotentialModule", "potential", potential, Potential)
        self._hold(potential)

    def _hold(self, potential: Potential) -> None:
        data = potential._data()
        self.register_buffer("file", torch.frombuffer(bytearray(data), dtype=torch.uint8).clone())
        self.cutoff = potential.cutoff
        self.interaction_range = potential.cutoff * _convolutions_in(data)
        self.elements = list(potential.elements)

    def forward(self, numbers: Tensor, edge_index: Tensor, edge_vectors: Tensor) -> Tensor:
        """Return the energies `[atoms]`, in the type of `edge_vectors`.

        Args:
            numbers: The atomic numbers, `[atoms]`. A batch of systems is one graph.
            edge_index: `[2, edges]`, with the neighbours in row 0 and the centres in row 1. Each
                pair of atoms has an edge in both directions. Edges beyond the cutoff count for
                nothing.
            edge_vectors: `x[neighbour] - x[centre]`, as `[edges, 3]` in float32 or float64.
        """
        energies: Tensor = torch.ops.reduce.potential(self.file, numbers, edge_index, edge_vectors)
        return energies

    def _load_from_state_dict(
        self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any
    ) -> None:
        # Another potential has another size, cutoff and list of elements.
        if isinstance(file := state_dict.get(f"{prefix}file"), Tensor):
            self._hold(Potential(file.numpy(force=True).tobytes()))
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
