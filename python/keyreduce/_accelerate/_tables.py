"""Keeps the radial table of one layer up to date, and decides at each step whether to use it."""

import copy
import logging
import time
from itertools import combinations_with_replacement, product
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module
from torch.utils._python_dispatch import _disable_current_modes

from ..equivariant import RadialTable
from ._edges import is_traced
from ._replacement import Constants, Reference

# The models divide by the distance, so a table starts just above 0. A shorter distance counts as
# this one: float32 cannot tell two atoms apart at a millionth of the cutoff.
_LOWEST_SHARE = 1e-6
# A table's tolerance is a share of its largest slope, which lies at distances that hardly occur.
# With this one, forces are within 1e-4 of the largest force.
_TOLERANCE = 2e-6
# The most pairs of elements in a table. That is 8 elements, if the order of two does not matter.
_MOST_PAIRS = 36


class RadialFunction(Module):
    """The weights of one layer as a function of the distance. Its children are the model's own.

    Attributes:
        cutoff: The greatest distance of an edge.
        is_flat_beyond: Whether the weights beyond the cutoff are those at the cutoff.
        species: How many species the model knows, if the weights depend on them, and else 0.
        is_symmetric: Whether the two species of an edge may be exchanged.
    """

    cutoff: float
    is_flat_beyond = True
    species = 0
    is_symmetric = True

    def forward(self, distances: Tensor, pairs: Tensor) -> Tensor:
        """Return a row for each distance. `pairs` holds the species of its two ends."""
        raise NotImplementedError


class _NoRadialGradients(torch.autograd.Function):
    """Gives a zero that depends on the radial parameters, and raises if they are differentiated.

    Forces do not reach this node, because autograd skips what leads only to other inputs.
    """

    generate_vmap_rule = True

    @staticmethod
    def forward(*parameters: Tensor) -> Tensor:
        return parameters[0].new_zeros(())

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise RuntimeError(
            "keyreduce.accelerate: a radial table has no gradients for the radial network's "
            "parameters. Call model.train() to get them, or freeze those parameters"
        )


def _needing_gradients(tensors: list[Tensor]) -> list[Tensor]:
    # TorchScript cannot parse this line, not even in a branch that it skips.
    return [one for one in tensors if one.requires_grad]


class Tabulation(Module):
    """The radial table of one layer. Until `start` is called, it has none and is never ready."""

    # The radial function's own tensors, and copies of them from when the table was fitted.
    watched: list[Tensor]
    snapshot: list[Tensor]

    def __init__(self) -> None:
        super().__init__()
        self.function: Reference[RadialFunction] | None = None
        self.table = Constants([])
        # For a typed table: `[species, species]`, with the spline of each pair, or -1.
        self.pair_types = Constants([])
        self.pair_count, self.is_typed, self.is_started = 0, False, False
        self.low, self.high, self.is_flat_beyond = 0.0, 0.0, True
        self.watched, self.snapshot = [], []
        # TorchScript reads the watched tensors from here. It cannot freeze a list of parameters.
        self.watched_by_script = Constants([])

    @torch.jit.unused
    def start(self, function: RadialFunction) -> None:
        """Tabulate `function`. A typed table waits for a structure, to learn its elements."""
        self.function, self.is_started = Reference(function), True
        self.is_typed, self.is_flat_beyond = function.species > 0, function.is_flat_beyond
        self.low = _LOWEST_SHARE * function.cutoff
        # Rounding can put the length of an edge just beyond the cutoff.
        self.high = function.cutoff * (1 if function.is_flat_beyond else 1 + _LOWEST_SHARE)
        self.fit([])

    def forward(self, distances: Tensor) -> Tensor:
        """Return the distances as the table takes them."""
        distances = distances.clamp(self.low, self.high if self.is_flat_beyond else None)
        if not torch.jit.is_scripting():
            trained = _needing_gradients(self.watched)
            if trained and torch.is_grad_enabled() and not is_traced(distances):
                distances = distances + _NoRadialGradients.apply(*trained)
        return distances

    @torch.jit.export
    def is_ready(self, distances: Tensor, species: Tensor | None) -> bool:
        """Return whether the table is right for this step. If not, the layer takes the exact path.

        In Python it is fitted again where that helps. TorchScript cannot fit, so it only checks.
        """
        if not self.is_started or (self.is_typed and species is None):
            return False
        if not torch.jit.is_scripting():
            if torch.compiler.is_dynamo_compiling() or self._is_trained():
                return False
            if is_traced(distances):
                return self._is_ready_for_trace(species)
            self._update(species)
        elif (self.training and torch.is_grad_enabled()) or not self._is_current():
            return False
        if not self.is_flat_beyond and bool((distances > self.high).any()):
            return False
        return species is None or not self.is_typed or bool(self._covers(species))

    @torch.jit.unused
    def _is_trained(self) -> bool:
        self.watched = self._tensors()
        return self.training and torch.is_grad_enabled() and bool(_needing_gradients(self.watched))

    def _is_current(self) -> bool:
        if torch.jit.is_scripting():
            watched = self.watched_by_script()
        else:
            watched = self.watched
        # Values are compared, since an edit through `.data` leaves no other trace.
        is_current = len(watched) == len(self.snapshot)
        for tensor, old in zip(watched, self.snapshot):  # noqa: B905
            is_current = is_current and torch.equal(tensor.detach().to(old.device), old)
        return is_current

    def _covers(self, species: Tensor) -> Tensor:
        return (self.pair_types()[0].diagonal()[species] >= 0).all()  # type: ignore[no-any-return]

    @torch.jit.unused
    def _tensors(self) -> list[Tensor]:
        assert self.function is not None
        return [*self.function.target.parameters(), *self.function.target.buffers()]

    @torch.jit.unused
    def _elements(self) -> list[int]:
        diagonal = self.pair_types()[0].diagonal().tolist() if self.is_typed else []
        return [element for element, spline in enumerate(diagonal) if spline >= 0]

    @torch.jit.unused
    def _pairs_of(self, elements: list[int]) -> list[tuple[int, ...]]:
        assert self.function is not None
        if self.function.target.is_symmetric:
            return list(combinations_with_replacement(elements, 2))
        return list(product(elements, repeat=2))

    @torch.jit.unused
    def _update(self, species: Tensor | None) -> None:
        """Fit again if the parameters have changed, or if `species` has elements that are new."""
        if self.is_typed and species is not None and not self._covers(species):
            present = species.unique().tolist()
            for elements in sorted({*present, *self._elements()}), present:
                if len(self._pairs_of(elements)) <= _MOST_PAIRS:
                    self.fit(elements)
                    return
        elif not self._is_current():
            self.fit(self._elements())

    @torch.jit.unused
    def _is_ready_for_trace(self, species: Tensor | None) -> bool:
        """A trace keeps the table as a constant, so it must be current at the time of tracing."""
        if any(type(one) not in (Tensor, torch.nn.Parameter) for one in self.watched):
            return False
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            is_current = self._is_current() and (not self.is_typed or self.pair_count > 0)
        if is_current and self.is_typed and species is not None:
            torch._assert_async(
                self._covers(species),
                "keyreduce.accelerate: the structure has an element that the radial tables lack",
            )
        return is_current

    @torch.jit.unused
    def fit(self, elements: list[int]) -> None:
        """Fit the table, in float64. A typed table gets a spline for each pair of `elements`."""
        assert self.function is not None
        begin, self.watched = time.perf_counter(), self._tensors()
        device = self.watched[0].device
        with torch.inference_mode(False), torch.device("cpu"):
            function = copy.deepcopy(self.function.target).to("cpu", torch.float64)
            function.requires_grad_(False)
            pairs = torch.tensor(self._pairs_of(elements) if self.is_typed else [(0, 0)])
            pairs, count = pairs.long().view(-1, 2).T, len(pairs)

            def weights(distances: Tensor) -> Tensor:
                rows = function(distances.repeat_interleave(count), pairs.repeat(1, len(distances)))
                return rows.unflatten(0, (-1, count)) if self.is_typed else rows  # type: ignore[no-any-return]

            if count > 0:
                table = RadialTable.fit(weights, self.low, self.high, _TOLERANCE)
                self.table = Constants(table.to(device).tensors())
                seconds = time.perf_counter() - begin
                logging.getLogger("keyreduce").info("fitted %r in %.2f s", table, seconds)
            if self.is_typed:
                types = torch.full((function.species, function.species), -1)
                # The second assignment wins where both orders of a pair have a spline.
                types[pairs[1], pairs[0]] = torch.arange(count)
                types[pairs[0], pairs[1]] = torch.arange(count)
                self.pair_types, self.pair_count = Constants([types.to(device)]), count
            self.snapshot = [tensor.detach().clone() for tensor in self.watched]

    def __prepare_scriptable__(self) -> "Tabulation":
        """Bring the table up to date before TorchScript takes it over."""
        if self.is_started:
            self.watched = self._tensors()
            self.watched_by_script = Constants(self.watched)
            self._update(None)
        return self
