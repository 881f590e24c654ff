"""Fits a cubic B-spline to a function of the distance.

A B-spline needs one row of coefficients per knot, half as many as a Hermite spline, so more of a
table stays in the cache. It is fitted to values and slopes by least squares. Interpolating the
values alone would divide their rounding noise by the length of an interval, and spoil the slopes.
"""

import math
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple, NoReturn

import torch
from torch import Tensor

from .._arguments import check_class, check_types

_NAME = "equivariant.RadialTable.fit"
# Where each interval is sampled, from 0 at its start to 1 at its end. The slope of a spline is
# worst at the knots and about a fifth of the way from each, and its value is worst in the middle.
_SAMPLES = (0.0, 0.2, 0.35, 0.5, 0.65, 0.8)
# The share of the tolerance that the samples may use. The rest is for the points between them.
_MARGIN = 0.7
_FIRST_INTERVALS = 32
# An interval shorter than this share of the range holds too few distinct distances in float32.
_SHORTEST = 2e-6
# Whatever `max_intervals` allows, a fit stops at this many intervals, and at this many coefficients
# once it has more intervals than the default. More would take minutes and gigabytes.
_MOST_INTERVALS, _MOST_COEFFICIENTS, _DEFAULT_INTERVALS = 1 << 14, 1 << 22, 2048
# The normal equations are solved in blocks of this many rows.
_BLOCK = 64


class Spline(NamedTuple):
    """The arguments of `_radial_table`. torch_ops/equivariant/radial_table.hpp defines them."""

    knots: Tensor
    basis: Tensor
    rows: Tensor
    is_typed: bool


def _fail(message: str) -> NoReturn:
    raise ValueError(f"keyreduce.{_NAME}: {message}")


def fit_spline(
    function: Callable[[Tensor], Tensor],
    low: float,
    high: float,
    tolerance: float,
    max_intervals: int,
    matrix: Tensor | None = None,
    breaks: Sequence[float] = (),
) -> Spline:
    """Fit, cut the intervals whose error is too large, and fit again, until none is left.

    Args:
        function, low, high, tolerance, max_intervals: As for `RadialTable.fit`.
        matrix: If given, the tolerance holds for `function(distances) @ matrix`. A spline is linear
            in its values, so `rows @ matrix` are then the rows of that product's spline. Fitting a
            network's last hidden layer in this way is much cheaper than fitting its results.
        breaks: Distances at which the second derivative jumps. The spline has a knot four times at
            each, and so three intervals of length zero.
    """
    check_class(_NAME, "function", function, Callable)
    check_types(
        _NAME,
        {
            "low": low,
            "high": high,
            "tolerance": tolerance,
            "max_intervals": max_intervals,
        },
    )
    if not (math.isfinite(low) and math.isfinite(high) and low < high):
        _fail(f"low and high must be finite, with low < high, got {low} and {high}")
    for name, number in ("tolerance", tolerance), ("max_intervals", max_intervals):
        if not number > 0:
            _fail(f"{name} must be positive, got {number}")
    with torch.inference_mode(False):
        count = min(_FIRST_INTERVALS, max_intervals)
        grid = torch.linspace(low, high, count * len(_SAMPLES) + 1, dtype=torch.float64)
        dtype = _type_for(function, grid)
        samples = [one.flatten(1) for one in _sampled(function, grid.to(dtype))]
        room = _MOST_COEFFICIENTS // max(samples[0].shape[1], 1)
        most = min(max_intervals, _MOST_INTERVALS, max(room, _DEFAULT_INTERVALS))
        products = samples if matrix is None else [one @ matrix for one in samples]
        sizes = [one.abs().max().item() if one.any() else 1.0 for one in products]
        problem = _Problem(function, dtype, sizes, None if matrix is None else matrix.float())
        pieces = []
        for start, end in pairwise([low, *sorted(r for r in breaks if low < r < high), high]):
            knots = torch.linspace(start, end, count + 1, dtype=torch.float64)
            pieces.append(_fitted_within(problem, knots, tolerance, most))
        return joined(pieces)


def joined(splines: Sequence[Spline]) -> Spline:
    """Return one spline that is each of `splines` in its range. The ranges must be in order.

    A spline has three more rows than intervals. So three intervals go between each two splines, and
    span any gap between them. The result is zero there.
    """
    knots, bases = [splines[0].knots], [splines[0].basis]
    for spline in splines[1:]:
        knots += [spline.knots[:1].expand(2), spline.knots]
        bases += [spline.basis.new_zeros(3, 4, 4), spline.basis]
    rows = torch.cat([spline.rows for spline in splines], 1)
    return Spline(torch.cat(knots), torch.cat(bases), rows, splines[0].is_typed)


class _Problem(NamedTuple):
    """What to fit. Errors are shares of the `sizes`: the largest value and the largest slope."""

    function: Callable[[Tensor], Tensor]
    dtype: torch.dtype
    sizes: list[float]
    matrix: Tensor | None


def _fitted_within(problem: _Problem, knots: Tensor, tolerance: float, most: int) -> Spline:
    """Refine the `knots` until the `tolerance` is met, with at `most` that many intervals."""
    while True:
        spline, errors = _fitted(problem, knots)
        if errors.max() <= _MARGIN * tolerance:
            return spline
        finer = _refined(knots, errors / (_MARGIN * tolerance))
        if len(finer) - 1 > most or finer.diff().min() < _SHORTEST * (knots[-1] - knots[0]):
            _fail(
                f"function cannot be fitted to the tolerance {tolerance:g} with {most} intervals: "
                f"with {len(errors)}, the error is still {errors.max():.2g} near the distance "
                f"{knots[errors.argmax()]:.6g}. It must be smooth there, and its "
                f"{str(problem.dtype).removeprefix('torch.')} results must be more precise than "
                "the tolerance"
            )
        knots = finer


def _type_for(function: Callable[[Tensor], Tensor], distances: Tensor) -> torch.dtype:
    """Return the type of the distances that `function` takes. A float32 network refuses float64."""
    try:
        function(distances)
    except RuntimeError:
        return torch.float32
    return torch.float64


def _sampled(function: Callable[[Tensor], Tensor], distances: Tensor) -> tuple[Tensor, Tensor]:
    """Return the values and the slopes of `function`, in float64."""

    def checked(given: Tensor) -> Tensor:
        values = function(given)
        if not (
            torch.is_tensor(values)
            and values.is_floating_point()
            and values.dim() in (2, 3)
            and len(values) == len(given)
        ):
            got = f"{values.dtype} {list(values.shape)}" if torch.is_tensor(values) else values
            _fail(
                "function must map [n] distances to floats [n, weights] or [n, types, weights], "
                f"got {got} for n = {len(given)}"
            )
        return values

    pair = torch.autograd.functional.jvp(checked, distances, torch.ones_like(distances))
    for name, results in zip(("values", "slopes"), pair, strict=True):
        finite = results.isfinite().flatten(1).all(1)
        if not finite.all():
            where = distances[~finite.to(distances.device)][0]
            _fail(f"function must have finite {name}, got others at the distance {where:.6g}")
    return pair[0].to(distances.device, torch.float64), pair[1].to(distances.device, torch.float64)


def _basis_of(knots: Tensor) -> Tensor:
    """Return the four B-splines of each interval as polynomials `[intervals, power, m]`.

    The variable t is the distance from the start of the interval. The end knots count four times.
    This is the recursion of Cox and de Boor, applied to polynomials instead of numbers.
    """
    count = len(knots) - 1
    padded = torch.cat([knots[:1].expand(3), knots, knots[-1:].expand(3)])

    def knot(offset: int) -> Tensor:
        return (padded[3 + offset : 3 + offset + count] - knots[:-1]).unsqueeze(1)

    splines = [knots.new_tensor([1, 0, 0, 0]).expand(count, 4)]
    for degree in (1, 2, 3):
        higher = [knots.new_zeros(count, 4) for _ in range(degree + 1)]
        for m, spline in enumerate(splines):
            start, end = knot(m + 1 - degree), knot(m + 1)
            # The factor is (t - start) / (end - start). Rolling the powers multiplies by t.
            rising = (spline.roll(1, 1) - start * spline) / (end - start)
            higher[m] += spline - rising
            higher[m + 1] += rising
        splines = higher
    return torch.stack(splines, 2)


def _fitted(problem: _Problem, knots: Tensor) -> tuple[Spline, Tensor]:
    """Return the best spline on these knots, and its greatest relative error in each interval."""
    function, dtype, sizes, matrix = problem
    count, lengths = len(knots) - 1, knots.diff()
    inside = knots[:-1, None] + lengths[:, None] * knots.new_tensor(_SAMPLES)
    distances = torch.cat([inside.flatten(), knots[-1:]]).to(dtype)
    values, slopes = _sampled(function, distances)
    shape = values.shape[1:]
    values, slopes = values.flatten(1), slopes.flatten(1)

    # Each interval gives one small system: its samples of the value, and then those of the slope.
    basis, powers = _basis_of(knots), torch.arange(4, device=knots.device)
    t = (distances[:-1].view(count, -1) - knots[:-1, None]).unsqueeze(2)
    by_value, by_slope = t**powers, powers * t ** (powers - 1).clamp_min(0)
    design = torch.cat([by_value / sizes[0], by_slope / sizes[1]], 1) @ basis
    samples = (count, len(_SAMPLES))
    wanted = torch.cat(
        [
            values[:-1].unflatten(0, samples) / sizes[0],
            slopes[:-1].unflatten(0, samples) / sizes[1],
        ],
        1,
    )
    ids = torch.arange(count, device=knots.device).unsqueeze(1) + powers
    solve = _solver_for(design.mT @ design, ids)

    # The first two rows and the last two give the value and the slope at the ends exactly.
    rows = values.new_zeros(count + 3, values.shape[1])
    rows[0], rows[1] = values[0], values[0] + slopes[0] * lengths[0] / 3
    rows[-1], rows[-2] = values[-1], values[-1] - slopes[-1] * lengths[-1] / 3
    # The normal equations lose digits. A second round, on the residual of the first, wins them
    # back.
    for _ in range(2):
        shares = design.mT @ (wanted - design @ rows[ids])
        totals = torch.zeros_like(rows).index_add_(0, ids.flatten(), shares.flatten(0, 1))
        rows[2:-2] += solve(totals[2:-2])
    residuals = wanted - design @ rows[ids]
    residuals = (residuals if matrix is None else residuals.float() @ matrix).abs_().flatten(1)
    errors = residuals.amax(1).double() if residuals.numel() else torch.zeros_like(lengths)
    rows = rows.unflatten(1, shape if len(shape) == 2 else (1, *shape)).transpose(0, 1)
    return Spline(knots, basis, rows, len(shape) == 2), errors


def _solver_for(terms: Tensor, ids: Tensor) -> Callable[[Tensor], Tensor]:
    """Factorise the normal equations of all rows but the first two and the last two.

    Interval k adds `terms[k]` to the rows and columns `ids[k]`. The matrix is therefore a band, and
    is tridiagonal when cut into blocks. This is Gaussian elimination on those blocks.
    """
    size = len(ids) - 1
    count = max(-(-size // _BLOCK), 1)
    row, column = (ids[:, :, None] - 2).expand_as(terms), (ids[:, None] - 2).expand_as(terms)
    is_free = (row.minimum(column) >= 0) & (row.maximum(column) < size)
    row, column, terms = row[is_free], column[is_free], terms[is_free]
    # For each row of blocks: the blocks left of the diagonal, on it and right of it.
    band = terms.new_zeros(count, 3, _BLOCK, _BLOCK)
    place = row // _BLOCK, column // _BLOCK - row // _BLOCK + 1, row % _BLOCK, column % _BLOCK
    band.index_put_(place, terms, accumulate=True)
    band[-1, 1].diagonal()[size - (count - 1) * _BLOCK :] = 1
    left, diagonal, right = band.unbind(1)
    inverses = [diagonal[0].inverse()]
    for k in range(1, count):
        inverses.append((diagonal[k] - left[k] @ inverses[-1] @ right[k - 1]).inverse())

    def solve(totals: Tensor) -> Tensor:
        padded = torch.nn.functional.pad(totals, (0, 0, 0, count * _BLOCK - size))
        parts = list(padded.split(_BLOCK))
        for k in range(count):
            parts[k] = inverses[k] @ (parts[k] - left[k] @ parts[k - 1] if k else parts[k])
        for k in reversed(range(count - 1)):
            parts[k] = parts[k] - inverses[k] @ (right[k] @ parts[k + 1])
        return torch.cat(parts)[:size]

    return solve


def _refined(knots: Tensor, excess: Tensor) -> Tensor:
    """Cut each run of intervals whose errors are `excess` times too large into shorter ones."""
    # The error of the slope falls with the cube of the length. The least squares spread an error
    # over the neighbouring intervals, so no interval is cut by much at once. Those that only just
    # pass are cut too, because all knots move, and they would otherwise fail in later rounds.
    pieces = (1.25 * excess ** (1 / 3)).clamp(1, 4)
    # The new knots lie at equal steps of the running total of the pieces.
    totals = torch.cat([pieces.new_zeros(1), pieces.cumsum(0)])
    steps = torch.linspace(0, totals[-1], math.ceil(totals[-1]) + 1, dtype=knots.dtype)[:-1]
    old = torch.searchsorted(totals, steps, right=True) - 1
    starts = knots[old] + (steps - totals[old]) / pieces[old] * knots.diff()[old]
    return torch.cat([starts, knots[-1:]])
