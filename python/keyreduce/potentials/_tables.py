"""Keeps the radial table of one layer up to date, and decides at each step whether to use it.

Where the weights depend on the two elements, each pair of elements has its own spline, with its own
knots. The table lays them end to end: the spline in place p takes the distance r at r + p · period.
"""

import copy
import logging
import threading
import time
import warnings
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module

from .._tracing import has_values, is_forward_mode_on, is_traced, is_transformed, untraced
from ..equivariant._spline import Spline, fit_spline, joined
from ._coefficients import Constants, Watched, have_values, values_of
from ._origins import Origin
from ._radial import is_pure, network_of
from ._replacement import Reference
from ._waits import is_captured, keep_for_replays

# A table's tolerance is a share of its largest slope, which lies at distances that hardly occur.
TOLERANCES = {torch.float32: 2e-6, torch.float64: 2e-8}
_MOST_INTERVALS = 8192
# A table keeps the splines of earlier structures up to this size. Beyond, it keeps only their
# hidden layers, from which a matrix product brings them back.
_MOST_BYTES = 1 << 26
# Fitting changes what all threads read, and is rare.
_LOCK = threading.RLock()
_MODULE_ATTRIBUTES = frozenset(vars(Module())) | {"forward"}
_LACKING = (
    "keyreduce.accelerate: the structure has an element or a distance that the radial tables lack"
)
# The settings and the tensors of a radial function.
_State = tuple[list[Any], list[Tensor]]


class RadialFunction:
    """The weights of one layer as a function of the distance. Each family has a subclass.

    `modules` are all of the model's own that it calls, with the radial network last.
    """

    # Whether the two elements of an edge may be exchanged.
    is_symmetric = True

    def __init__(self, *modules: Module) -> None:
        self.modules: Any = modules

    def breaks(self) -> list[float]:
        """Return the distances at which the function's formula changes. The last is the cutoff."""
        raise NotImplementedError

    def inputs(self, distances: Tensor, pair: tuple[int, int]) -> tuple[Tensor, Tensor | None]:
        """Return the input of the network, and any factor of its result.

        This runs on a copy of the modules, in float64 and on the CPU.
        """
        raise NotImplementedError

    def state(self) -> _State:
        """Return all settings and all tensors of the modules."""
        settings: list[Any] = []
        tensors: list[Tensor] = []
        for part in (part for module in self.modules for part in module.modules()):
            settings.append(type(part))
            own = [pair for pair in vars(part).items() if pair[0] not in _MODULE_ATTRIBUTES]
            for name, value in (*own, *part._parameters.items(), *part._buffers.items()):
                if isinstance(value, Tensor):
                    tensors.append(value)
                elif value is None or isinstance(value, (int, float, str)) or callable(value):
                    settings += name, value
        return settings, tensors


class Table(NamedTuple):
    """The splines of some pairs of elements, as the kernels take them: as the bits of floats."""

    pairs: Tensor
    knots: Tensor
    basis: Tensor
    rows: Tensor
    cutoff: float
    # Whether the weights beyond the cutoff are those at the cutoff.
    is_flat_beyond: bool


def _range_of(cutoff: float) -> tuple[float, float]:
    """Return the ends of a spline.

    The models divide by the distance, so it starts just above 0. It ends just beyond the cutoff,
    where rounding can put an edge.
    """
    return 1e-6 * cutoff, (1 + 1e-6) * cutoff


def pair_codes(elements: Tensor, is_symmetric: bool) -> Tensor:
    """Return one number for the two `elements` of each edge."""
    first, second = elements[0], elements[1]
    if is_symmetric:
        first, second = torch.minimum(first, second), torch.maximum(first, second)
    return first * 65536 + second


def _places(table: Table, distances: Tensor, pairs: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return where each edge lies in the table, and whether the table has that edge."""
    low, high = _range_of(table.cutoff)
    places = distances.double()
    if table.is_flat_beyond:
        places = places.clamp(max=table.cutoff)
    is_covered = (places >= low) & (places < high)
    if pairs is not None:
        spline = (torch.searchsorted(table.pairs, pairs, right=True) - 1).clamp(min=0)
        is_covered = is_covered & (table.pairs[spline] == pairs)
        places = places + spline.double() * (2 * table.cutoff)
    return places, is_covered


def _operands(table: Table, places: Tensor, dtype: torch.dtype) -> list[Tensor]:
    basis, first_rows = torch.ops.reduce._spline_basis(table.knots, table.basis, places, 0)
    return [table.rows, basis.to(dtype), first_rows]


def convolve_tabulated(
    graph: list[Tensor],
    product: list[Tensor],
    features: Tensor,
    attributes: Tensor,
    spline: list[Tensor],
) -> Tensor:
    """Convolve with a `spline` from `Tabulation`: its rows, and each edge's basis and first row."""
    rows, basis, first_rows = spline
    # This is the term of torch_ops/equivariant/convolution.hpp that gives the convolution itself.
    term, operands = [0, 1, -1, 2, 4], [features, attributes.to(features.dtype), basis]
    results: list[Tensor] = torch.ops.reduce._convolve(
        graph, product, [rows, first_rows], operands, term, False, features.dtype
    )
    return results[0]


class _Fit:
    """The splines of a radial function, for as long as its settings and values stay the same."""

    def __init__(self, function: RadialFunction, dtype: torch.dtype) -> None:
        self.settings, tensors = function.state()
        self.snapshot = values_of(tensors, tensors[0].double())
        self.dtype, self.has_failed = dtype, False
        # The copy of a scripted module would otherwise have a gradient by the original.
        with torch.no_grad():
            self.function = copy.deepcopy(function)
        for module in self.function.modules:
            for parameter in module.to("cpu", torch.float64).parameters():
                parameter.requires_grad = False
        self.network = network_of(self.function.modules[-1])
        self.splines: dict[int, Spline] = {}
        self.elements: set[int] = set()
        self.table: Table | None = None
        self.is_flat_beyond = True

    def __deepcopy__(self, memo: Any) -> "_Fit":
        # A copy of a model has the same function, and finds out for itself when that changes.
        return self

    def is_alike(self, settings: list[Any], tensors: list[Tensor], dtype: torch.dtype) -> bool:
        """Return whether this is a fit of that function, if its tensors still match `snapshot`."""
        own = self.settings, self.dtype, self.snapshot.device
        return (settings, dtype, tensors[0].device) == own

    def table_with(self, pairs: set[int]) -> Table | None:
        """Return a table that has these `pairs`, or `None` if the function cannot be fitted."""
        held = set() if self.table is None else set(self.table.pairs.tolist())
        if self.has_failed or pairs <= held:
            return self.table
        try:
            for pair in sorted(pairs - self.splines.keys()):
                self.splines[pair] = self._fitted(divmod(pair, 65536))
                self.elements.update(divmod(pair, 65536))
        except ValueError as error:
            warnings.warn(f"keyreduce.accelerate: a layer gets no table: {error}", stacklevel=2)
            self.has_failed, self.table = True, None
            return None
        is_small = self.table is None or self.table.rows.nbytes <= _MOST_BYTES
        self.table = self._joined(sorted(pairs | held if is_small else pairs))
        return self.table

    def _fitted(self, pair: tuple[int, int]) -> Spline:
        function, network, begin = self.function, self.network, time.perf_counter()

        def columns(distances: Tensor) -> Tensor:
            rows, factor = function.inputs(distances, pair)
            if network is not None:
                return network.hidden(rows, factor)
            return function.modules[-1](rows) * (1 if factor is None else factor)

        *breaks, cutoff = function.breaks()
        matrix = None if network is None else network.matrix
        spline = fit_spline(
            columns, *_range_of(cutoff), TOLERANCES[self.dtype], _MOST_INTERVALS, matrix, breaks
        )
        beyond = columns(torch.tensor([1, 1.01, 1.3, 3], dtype=torch.float64) * cutoff)
        self.is_flat_beyond &= torch.allclose(beyond, beyond[0], 0, 1e-12)
        seconds, intervals = time.perf_counter() - begin, len(spline.basis)
        message = "fitted a radial table for %s with %d intervals in %.2f s"
        logging.getLogger("keyreduce").info(message, pair, intervals, seconds)
        return spline

    def _joined(self, pairs: list[int]) -> Table:
        cutoff, pieces = self.function.breaks()[-1], []
        for place, pair in enumerate(pairs):
            knots, basis, rows, _ = self.splines[pair]
            rows = rows if self.network is None else rows @ self.network.matrix
            pieces.append(Spline(knots + place * (2 * cutoff), basis, rows.to(self.dtype), False))
        knots, basis, rows, _ = joined(pieces)
        integer = torch.int32 if self.dtype == torch.float32 else torch.int64
        bits = (
            torch.tensor(pairs),
            knots.view(torch.int64),
            basis.view(torch.int64),
            rows[0].view(integer),
        )
        a, b, c, d = (tensor.to(self.snapshot.device) for tensor in bits)
        return Table(a, b, c, d, cutoff, self.is_flat_beyond)


class _NoRadialGradients(torch.autograd.Function):
    """Gives a zero that depends on the radial parameters, and raises if they are differentiated.

    Forces do not reach this node, because autograd skips what leads only to other inputs.
    """

    @staticmethod
    def forward(ctx: Any, *parameters: Tensor) -> Tensor:
        return parameters[0].new_zeros(())

    @staticmethod
    def backward(ctx: Any, *_: Tensor) -> Any:
        raise RuntimeError(
            "keyreduce.accelerate: a radial table has no gradients for the radial network's "
            "parameters. Call model.train() to get them, or freeze those parameters"
        )


class Tabulation(Module):
    """The radial table of one layer, for the edge embedding that the modules `embedding` make.

    Its methods give the `spline` of `convolve_tabulated`, or an empty list where the layer must run
    its radial network.
    """

    def __init__(self, embedding: tuple[Module, ...]) -> None:
        super().__init__()
        self.embedding = Reference(embedding)
        self.fit: Reference[_Fit | None] = Reference(None)
        # The elements that the layer has met. A program that cannot fit gets all pairs of them.
        self.elements: Reference[set[int]] = Reference(set())
        # For TorchScript: the tensors of a `Table` and then a snapshot, and the other fields.
        self.stored, self.watched = Constants([]), Watched([])
        self.cutoff, self.is_flat_beyond, self.is_symmetric = 0.0, True, True

    @torch.jit.unused
    def spline(self, function: Any, origin: Any, dtype: torch.dtype) -> list[Tensor]:
        """Return the spline for the edges of an `Origin`, after any fitting that it needs."""
        if (
            origin.modules != self.embedding.target
            or dtype not in TOLERANCES
            or is_transformed(origin.distances)
            or is_forward_mode_on()
            # `torch.jit.trace` would drop the assertion that the table has the edges' elements.
            or (origin.elements is not None and torch.jit.is_tracing())
            or torch.is_autocast_enabled(origin.distances.device.type)
            or not all(map(is_pure, function.modules))
        ):
            return []
        settings, tensors = function.state()
        trained = [one for one in tensors if one.requires_grad and torch.is_grad_enabled()]
        if not all(has_values(one) and one.is_leaf for one in tensors) or (
            trained and (self.training or torch.jit.is_tracing())
        ):
            return []
        elements, state = origin.elements, (settings, tensors)
        pairs = None if elements is None else pair_codes(elements, function.is_symmetric)
        found = None if is_traced(origin.distances) else self._as_it_is(origin, pairs, state, dtype)
        if found is None and not is_captured(origin.distances) and all(origin.checks):
            found = self._after_fitting(function, origin.distances, pairs, state, dtype)
        if found is None:
            return []
        table, places = found
        if trained:
            places = places + _NoRadialGradients.apply(*trained)
        return _operands(table, places, dtype)

    def _as_it_is(
        self, origin: Origin, pairs: Tensor | None, state: _State, dtype: torch.dtype
    ) -> tuple[Table, Tensor] | None:
        """Return the present table and each edge's place, if it serves. This waits only once."""
        with _LOCK:
            fit = self.fit.target
            if fit is None or (table := fit.table) is None or not fit.is_alike(*state, dtype):
                return None
            if pairs is not None:
                # A copy of the model shares the fit, and may have met these first.
                self.elements.target |= fit.elements
        places, is_covered = _places(table, origin.distances, pairs)
        checks = is_covered.all(), have_values(state[1], fit.snapshot), *origin.checks
        serves = torch.stack(checks).all()
        if not is_captured(places):
            return (table, places) if serves else None
        keep_for_replays(self, table)
        keep_for_replays(self, fit.snapshot)
        torch._assert_async(serves, f"{_LACKING}, or the model has changed since it was captured")
        return table, places

    def _after_fitting(
        self,
        function: RadialFunction,
        distances: Tensor,
        pairs: Tensor | None,
        state: _State,
        dtype: torch.dtype,
    ) -> tuple[Table, Tensor] | None:
        """Return the same, from a table that is first brought up to date."""
        if pairs is None:
            needed = {0}
        elif is_traced(distances):
            needed = self._pairs_met(function)
        else:
            needed = set(pairs.unique().tolist())
            self.elements.target.update(end for pair in needed for end in divmod(pair, 65536))
        table = self._table_with(function, state, dtype, needed)
        if table is None:
            return None
        places, is_covered = _places(table, distances, pairs)
        if is_traced(distances):
            torch._assert_async(is_covered.all(), _LACKING)
        elif not is_covered.all():
            return None
        return table, places

    def _pairs_met(self, function: RadialFunction) -> set[int]:
        met = self.elements.target
        return {a * 65536 + b for a in met for b in met if a <= b or not function.is_symmetric}

    def _table_with(
        self,
        function: RadialFunction,
        state: _State,
        dtype: torch.dtype,
        pairs: set[int],
    ) -> Table | None:
        with _LOCK, untraced(), torch.jit.optimized_execution(False):
            fit = self.fit.target
            if fit is None or not (
                fit.is_alike(*state, dtype) and have_values(state[1], fit.snapshot)
            ):
                fit = self.fit.target = _Fit(function, dtype)
            return fit.table_with(pairs)

    @torch.jit.unused
    def prepare_script(self, function: Any, is_typed: bool) -> None:
        """Give TorchScript a table of the present `function`, if there can be one."""
        self.stored, self.watched = Constants([]), Watched([])
        state, dtype = function.state(), next(function.modules[-1].parameters()).dtype
        if dtype in TOLERANCES and all(map(is_pure, function.modules)):
            pairs = self._pairs_met(function) if is_typed else {0}
            table = self._table_with(function, state, dtype, pairs)
            if table is not None:
                self.stored = Constants([*table[:4], values_of(state[1], state[1][0].double())])
                self.watched, self.is_symmetric = Watched(state[1]), function.is_symmetric
                self.cutoff, self.is_flat_beyond = table.cutoff, table.is_flat_beyond

    def forward(self, distances: Tensor, elements: Tensor | None, features: Tensor) -> list[Tensor]:
        """Do for TorchScript what `spline` does. It can neither fit nor refuse a gradient."""
        stored, tensors = self.stored(), self.watched()
        is_usable = len(stored) > 0 and stored[3].element_size() == features.element_size()
        for tensor in tensors:
            is_usable = is_usable and not (tensor.requires_grad and torch.is_grad_enabled())
        if not is_usable:
            return []
        table = Table(stored[0], stored[1], stored[2], stored[3], self.cutoff, self.is_flat_beyond)
        pairs = None if elements is None else pair_codes(elements, self.is_symmetric)
        places, is_covered = _places(table, distances, pairs)
        if not bool(is_covered.all() & have_values(tensors, stored[4])):
            return []
        return _operands(table, places, features.dtype)
