"""Radial tables: the fit, and the convolution that evaluates one."""

import pytest
import torch
from keyreduce import SparseGraph
from keyreduce.equivariant import RadialTable, TensorProduct, convolve_radial
from support.allocations import largest_allocation
from support.assertions import assert_same, raises
from support.derivatives import TRANSFORMS, check_two_orders, third_derivatives
from support.equivariant import (
    Convolution,
    force_training,
    naive_convolve,
    small_table,
    table_of,
    wavy,
    with_gradients,
)

LOW, HIGH = 0.5, 5.0


class Radial(Convolution):
    """A convolution whose weights are a function of the distances, which are its third input."""

    def __init__(self, table, *arguments, function=None, tolerance=1e-7, **options):
        super().__init__(table, *arguments, **options)
        self.function = function or wavy(
            table.widths[2], None if self.types is None else self.weight_rows
        )
        self.spline = RadialTable.fit(self.function, LOW, HIGH, tolerance).to(self.device)

    def inputs(self, dtype=torch.float64):
        distances = LOW + (HIGH - LOW) * torch.rand(len(self.src), dtype=torch.float64)
        return *super().inputs(dtype)[:2], distances.to(self.device, dtype).requires_grad_()

    def ours(self, x, y, distances):
        return (convolve_radial(self.graph, self.product, x, y, distances, self.spline),)

    def naive(self, x, y, distances):
        weights = self.function(distances.double())
        if self.types is not None:
            weights = weights[torch.arange(len(weights)), self.types]

        return (naive_convolve(self.table, self.src, self.dst, self.size[1], x, y, weights),)


def evaluate(table, distances, orders=2):
    """The first weight of a table at these distances, and its derivatives."""
    count = len(distances)
    graph = SparseGraph((1, count), torch.zeros(count).long(), torch.arange(count))
    width = int(repr(table).split("weights=")[1].split(",")[0])
    product = TensorProduct([(width, 1)], [1], [(width, 1)], [(0, 0, 0)], [torch.ones(1, 1, 1)])
    distances = distances.detach().requires_grad_()
    ones = distances.new_ones(1, width), distances.new_ones(count, 1)
    results = [convolve_radial(graph, product, *ones, distances, table)[:, 0]]
    for _ in range(orders - 1):
        results += torch.autograd.grad(results[-1].sum(), distances, create_graph=True)
    return [result.detach() for result in results]


def assert_within(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        margin = tolerance * wanted.abs().max().item()
        torch.testing.assert_close(got.double(), wanted.double(), rtol=0, atol=margin)


@pytest.mark.parametrize("layout", ["mul_ir", "ir_mul"])
@pytest.mark.parametrize("types", [None, [0, 1, 2, 0, 0, 2, 1]], ids=["one", "typed"])
@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(torch.float64, 1e-6), (torch.float32, 1e-4), (torch.bfloat16, 1e-2)],
    ids=str,
)
def test_it_equals_the_exact_convolution(layout, types, dtype, tolerance, device):
    case = Radial(small_table(layout, (16, 19)), types=types, device=device)
    inputs = case.inputs(dtype)
    actual = with_gradients(case.ours, inputs)
    assert {one.dtype for one in actual} == {dtype}
    assert_within(actual, with_gradients(case.naive, inputs), tolerance)


def test_second_derivatives_are_close_too(device):
    case = Radial(small_table(), device=device)
    inputs = case.inputs()
    assert_within(force_training(case.ours, inputs), force_training(case.naive, inputs), 1e-4)


def tiny(device, **options):
    return Radial(
        table_of([(2, 2)], [2], [(2, 1)], [(0, 0, 0)]), 3, (2, 2), device=device, **options
    )


@pytest.mark.no_kernels
def test_forces_are_the_exact_derivatives_of_a_coarse_table(device):
    case = tiny(device, tolerance=0.1, types=[0, 1, 0])
    check_two_orders(case.ours, case.inputs())


@pytest.mark.no_kernels
@pytest.mark.parametrize("transform", [*TRANSFORMS[:-1], third_derivatives])
def test_a_cubic_has_exact_derivatives_of_every_order(transform, device):
    case = tiny(device, function=lambda r: torch.stack([r**3 / 50 - r / 5, (r - 2) ** 2 / 9], 1))
    inputs = case.inputs()
    assert_within(transform(case.ours, inputs), transform(case.naive, inputs), 1e-7)


@pytest.mark.no_kernels
def test_vmap_over_distances():
    case = tiny("cpu")
    x, y, distances = case.inputs()
    batch = torch.stack([distances, distances.flip(0)], 1)
    (out,) = torch.vmap(lambda r: case.ours(x, y, r), in_dims=1)(batch)
    assert_same(out, torch.stack([case.ours(x, y, one)[0] for one in batch.T]))


def with_a_kink(distances):
    """Its second derivative jumps at 4.3, as that of SevenNet's cutoff function does."""
    envelope = 1 - ((distances - 4.3).clamp_min(0) / 0.7) ** 2
    return ((3 * distances).sin() / distances * envelope**2).unsqueeze(1)


@pytest.mark.large
@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
@pytest.mark.parametrize(
    "function", [with_a_kink, lambda r: r.unsqueeze(1) ** -6], ids=["kink", "steep"]
)
def test_values_and_slopes_are_within_the_tolerance_everywhere(function, tolerance):
    distances = torch.linspace(LOW, HIGH, 200_001, dtype=torch.float64).requires_grad_()
    values = function(distances)[:, 0]
    expected = values, *torch.autograd.grad(values.sum(), distances)
    assert_within(
        evaluate(RadialTable.fit(function, LOW, HIGH, tolerance), distances), expected, tolerance
    )


def test_two_derivatives_are_continuous_at_the_knots_and_the_ends_are_exact():
    table = RadialTable.fit(with_a_kink, LOW, HIGH, 1e-2)
    knots = table.tensors()[2].view(torch.float64)
    below, above = (evaluate(table, knots[1:-1] + step, 3) for step in (-1e-12, 1e-12))
    assert_within(below, above, 1e-9)
    assert [one.abs().item() < 1e-14 for one in evaluate(table, knots[-1:])] == [True, True]


def test_a_float32_network():
    network = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.SiLU(), torch.nn.Linear(16, 1))
    with torch.inference_mode():
        table = RadialTable.fit(lambda r: network(r.unsqueeze(1)), LOW, HIGH)
    distances = torch.linspace(LOW, HIGH, 50)
    assert_within(evaluate(table, distances, 1), [network(distances.unsqueeze(1))[:, 0]], 1e-5)
    assert all(parameter.grad is None for parameter in network.parameters())


def test_both_ends_are_in_range_in_float32():
    table = RadialTable.fit(lambda r: r.unsqueeze(1), 0.7, 4.9)
    assert_within(evaluate(table, torch.tensor([0.7, 4.9]), 1), [torch.tensor([0.7, 4.9])], 1e-6)
    assert repr(table) == "RadialTable(low=0.7, high=4.9, intervals=32, weights=1, device=cpu)"


@pytest.mark.parametrize(
    ("distance", "shown"), [(0.25, "0.25"), (5.5, "5.5"), (torch.nan, "nan"), (torch.inf, "inf")]
)
@pytest.mark.host_errors
def test_a_distance_out_of_range(distance, shown):
    table = RadialTable.fit(with_a_kink, LOW, HIGH, 1e-2)
    with raises(ValueError, "convolve_radial: distances", "[0.5, 5]", f"got {shown} at position 1"):
        evaluate(table, torch.tensor([1, distance]))


@pytest.mark.parametrize(
    ("function", "arguments", "fragments"),
    [
        (
            lambda r: (r - 2).abs().unsqueeze(1),
            (),
            ["cannot be fitted", "near the distance", "smooth"],
        ),
        (lambda r: (r > 2).to(r).unsqueeze(1), (), ["cannot be fitted"]),
        (lambda r: (400 * r).sin().unsqueeze(1), (1e-5, 100), ["with 100 intervals"]),
        (lambda r: r.detach().unsqueeze(1), (), ["cannot be fitted"]),
        (lambda r: (r - 1).log().unsqueeze(1), (), ["finite values", "distance 0.5"]),
        (lambda r: (r - LOW).sqrt().unsqueeze(1), (), ["finite slopes", "distance 0.5"]),
        (lambda r: r, (), ["[n, weights]", "torch.float64 [193]"]),
        (with_a_kink, (0,), ["tolerance must be positive"]),
    ],
)
@pytest.mark.no_kernels
def test_a_function_that_cannot_be_fitted(function, arguments, fragments):
    with raises(ValueError, "RadialTable.fit", *fragments):
        RadialTable.fit(function, LOW, HIGH, *arguments)


@pytest.mark.parametrize("ends", [(2, 2), (3, 1), (0, torch.inf), (torch.nan, 1)], ids=str)
def test_a_bad_range(ends):
    with raises(ValueError, "low < high"):
        RadialTable.fit(with_a_kink, *ends)


def test_a_table_that_does_not_fit_the_call():
    case, typed = tiny("cpu"), tiny("cpu", types=[0, 1, 2])
    inputs = case.inputs()
    with raises(ValueError, "graph must have an edge_type for a table with types"):
        convolve_radial(case.graph, case.product, *inputs, typed.spline)
    with raises(ValueError, "table must have a spline for each of the graph's 4 types, got 2"):
        convolve_radial(typed.graph, case.product, *inputs, RadialTable.fit(wavy(2, 2), LOW, HIGH))
    with raises(ValueError, "table must give the 2 weights of the product, got 3"):
        convolve_radial(case.graph, case.product, *inputs, RadialTable.fit(wavy(3), LOW, HIGH))
    with raises(ValueError, "distances must have the shape [edges] = [3], got [3, 1]"):
        convolve_radial(case.graph, case.product, *inputs[:2], inputs[2][:, None], case.spline)


def test_no_edges(device):
    case = Radial(small_table(), 0, device=device)
    assert [bool(one.any()) for one in with_gradients(case.ours, case.inputs())] == [False] * 4


@pytest.mark.large
def test_no_pass_allocates_the_weights_and_threads_change_no_bit():
    case = Radial(
        table_of([(256, 1)], [1], [(256, 1)], [(0, 0, 0)]), 4000, (20, 20), tolerance=1e-3
    )
    inputs, weights, runs, threads = case.inputs(), 4000 * 256 * 8, [], torch.get_num_threads()
    assert largest_allocation(lambda: force_training(case.naive, inputs)) >= weights
    assert largest_allocation(lambda: force_training(case.ours, inputs)) <= weights / 16
    try:
        for count in 1, 2, 7:
            torch.set_num_threads(count)
            runs.append(with_gradients(case.ours, inputs))
    finally:
        torch.set_num_threads(threads)
    assert_same(runs[1:], runs[:1] * 2)


def test_a_fit_that_cannot_succeed_stops_at_its_limit():
    def noise(distances):
        return (1e6 * distances[:, None]).sin().expand(-1, 4)

    with pytest.raises(ValueError, match="with 16384 intervals"):
        RadialTable.fit(noise, 0.0, 5.0, max_intervals=10**6)
