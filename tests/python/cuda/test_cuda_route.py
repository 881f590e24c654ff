"""What only the CUDA route does, on a GPU or emulated."""

from functools import partial

import keyreduce
import pytest
import torch
from support import graphs
from support.allocations import largest_allocation
from support.assertions import assert_near, assert_same, raises
from support.entry_points import KEYED, each_operator
from support.equivariant import (
    Contraction,
    Convolution,
    force_training,
    small_table,
    table_of,
    wavy,
    with_gradients,
)
from support.inputs import INT64_MIN, LAYOUTS, random_block, random_index, random_values
from support.processes import run_python

EDITED_PLAN = """
plan = keyreduce.Plan(tensor([1, 0, 1]), 0)
plan.tensors()[{}][1] = {}
"""
EDITED_GRAPH = """
sources = tensor([0, 1, 2])
graph = keyreduce.SparseGraph((3, 1), src_ids=sources, cdst_ids=tensor([0, 3]))
graph.tensors()[5][1] = 3
"""
EDITED_LAYER = """
from keyreduce.equivariant import *
graph = keyreduce.SparseGraph((3, 3), tensor([0, 1, 2]), tensor([0, 1, 1])).prepare()
product = TensorProduct([(1, 1)], [1], [(1, 1)], [(0, 0, 0)], [torch.ones(1, 1, 1)]).to(ones.device)
polynomial = Polynomial([torch.ones(1, *[2] * 8, 1)]).to(ones.device)
{}
x = ones[:, None].clone().requires_grad_()
convolve(graph, product, x, x, x).sum().backward()
contract(polynomial, x[:, None].expand(3, 1, 2), x[:, None], tensor([0, 1, 2]))
"""
LAYER_EDITS = {
    "offsets_by_destination": "graph.tensors()[11][1] = 99",
    "offsets_by_source": "graph.tensors()[6][1] = 99",
    "sources": "graph.tensors()[5][1] = 3",
    "coefficients": "product.tensors()[-1][0, 0] = 1",
    "monomials": "polynomial.tensors()[5][1, 1] = 2",
    "degree": "polynomial.tensors()[5][9, 0] = 8",
}
BAD_CALLS = {
    "index_too_large": "keyreduce.by_index(ones, tensor([0, 2, 1]), 2)",
    "negative_index": "keyreduce.by_index(ones, tensor([0, -1, 1]), 2)",
    "index_that_int32_would_wrap": "keyreduce.by_index(ones, tensor([0, 2**32, 1]), 2)",
    "offsets_end_early": "keyreduce.by_offsets(ones, tensor([0, 2]))",
    "offsets_decrease": "keyreduce.by_offsets(ones, tensor([0, 2, 1, 3]))",
    "edited_offsets": EDITED_PLAN.format(2, 99) + "plan.reduce(ones)",
    "edited_order": EDITED_PLAN.format(3, 3) + "plan.reduce(ones)",
    "repeated_order": EDITED_PLAN.format(3, 1) + "plan.reduce(ones)",
    "edited_inverse": EDITED_PLAN.format(4, 2) + "plan.broadcast(ones[:2])",
    "source_too_large": "keyreduce.SparseGraph.from_edge_index(tensor([[2], [0]]).int(), 2)",
    "edited_source": EDITED_GRAPH + "keyreduce.gspmm(graph, 'copy_lhs', 'sum', ones)",
    **{
        f"edited_{name}_of_a_layer": EDITED_LAYER.format(edit) for name, edit in LAYER_EDITS.items()
    },
    "distance_out_of_range": EDITED_LAYER.format("")
    + "table = RadialTable.fit(lambda r: r[:, None], 0, 0.5).to(ones.device)\n"
    + "convolve_radial(graph, product, x, x, ones, table)",
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_index_raises_a_device_side_assertion(name, cuda_route):
    source = f"""
import functools, keyreduce, torch
tensor = functools.partial(torch.tensor, device="{cuda_route}")
ones = tensor([1.0, 1.0, 1.0])
try:
    exec({BAD_CALLS[name]!r})
    ones.cpu()
    message = "no error"
except RuntimeError as error:
    message = str(error)
"""
    if cuda_route.type == "cuda":
        # An assertion ends the GPU's context, and with it the process's use of it.
        message = run_python(source + "import os; print(message, flush=True); os._exit(0)")
    else:
        exec(source, names := {})
        message = names["message"]
    assert "device-side assert" in message


def test_the_layer_of_those_calls_is_valid_without_an_edit(cuda_route):
    tensor = partial(torch.tensor, device=cuda_route)
    names = {"keyreduce": keyreduce, "torch": torch, "tensor": tensor, "ones": tensor([1.0] * 3)}
    exec(EDITED_LAYER.format(""), names)
    assert names["x"].grad.flatten().tolist() == [3, 3, 3]


@each_operator(KEYED, ["sum"])
@pytest.mark.parametrize("row", [-1, 12, 2**32, INT64_MIN])
def test_bad_gradient_row_is_an_ordinary_error(operator, row, cuda_route):
    block = random_block(key_type=torch.int64, device=cuda_route)
    block.gradient_keys[0][3, 0] = row
    with raises(IndexError, operator.name, "row index", row, "[0, 12)"):
        operator.keyed(block, [0])
    operator.check_keyed(random_block(device=cuda_route), [0])


def test_gradient_rows_without_value_rows(cuda_route):
    values, keys = torch.ones(0, device=cuda_route), torch.tensor([0], device=cuda_route)
    with raises(IndexError, "row index", "[0, 0)"):
        keyreduce.by_key(values, keys[:0], 0, "sum", [values.new_ones(1)], [keys])


@each_operator(["by_index"])
@pytest.mark.parametrize("layout", ["misaligned", "padded"])
def test_bits_do_not_depend_on_alignment(operator, layout, cuda_route):
    values = random_values(700, 16, dtype=torch.float32, device=cuda_route)
    index = random_index(700, 3, cuda_route)
    assert_same(operator.grouped(LAYOUTS[layout](values), index), operator.grouped(values, index))


@each_operator(["by_index"])
@pytest.mark.parametrize("width", [1, 3, 8, 132])
def test_long_groups_among_short_and_empty_ones(operator, width, cuda_route):
    index = torch.cat([torch.full((2500,), 4), torch.full((300,), 5), torch.randint(90, (100,))])
    values = random_values(len(index), width, dtype=torch.float32, device=cuda_route)
    operator.check_grouped(values, index[torch.randperm(len(index))].to(cuda_route), 95, empty=3)


@pytest.mark.parametrize("op", ["sum", "max"])
@pytest.mark.parametrize("width", [3, 20])
def test_a_hub_among_short_and_empty_destinations(op, width, cuda_route):
    edges = graphs.KINDS["hub_destination"]()
    parts = [("type", width), ("u", width), "e"]
    inputs = [edges.features(*part, dtype=torch.float32, device=cuda_route) for part in parts]
    result = keyreduce.rspmm(edges.graph(device=cuda_route), *inputs, op=op)
    graphs.assert_close_with_gradients(result, graphs.rspmm(edges, *inputs, op=op), inputs)


@pytest.mark.parametrize("width", [1, 5, 40])
def test_folds_over_long_groups(width, cuda_route):
    index = torch.cat([torch.full((9000 // width,), 4), torch.randint(30, (100,))])
    index = index[torch.randperm(len(index))].to(cuda_route)
    values = torch.randint(-9, 10, (len(index), width), device=cuda_route).float()
    shares = keyreduce.Plan.from_index(index, 30).softmax(values)
    winners = keyreduce.by_index(values, index, 30, "argmax")
    for group in index.unique().tolist():
        (rows,) = (index == group).nonzero(as_tuple=True)
        torch.testing.assert_close(shares[rows], values[rows].softmax(0))
        assert_same(winners[group], rows[values[rows].argmax(0)])


def test_a_convolution_into_a_hub(cuda_route):
    dst = torch.cat([torch.full((140,), 2), torch.randint(9, (11,))])
    case = Convolution(small_table(channels=(2, 33)), len(dst), (6, 10), None, cuda_route, dst)
    inputs = case.inputs()
    torch.testing.assert_close(
        with_gradients(case.ours, inputs), with_gradients(case.naive, inputs)
    )


@pytest.mark.parametrize("layout", ["mul_ir", "ir_mul"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_a_convolution_whose_blocks_exceed_shared_memory(layout, dtype, cuda_route):
    """Seven components fit. The first batches have one destination, and a later one has two."""
    nodes, outs = [(34, 9), (2, 7)], [(2, 8), (34, 7), (34, 9)]
    table = table_of(nodes, [8, 2, 7], outs, [(0, 2, 1), (1, 0, 0), (0, 0, 2)], layout)
    case = Convolution(table, 7, (3, 2), None, cuda_route, torch.tensor([0] * 5 + [1] * 2))
    inputs = case.inputs(dtype)
    expected = [one.to(dtype) for one in with_gradients(case.naive, inputs)]
    assert_near(with_gradients(case.ours, inputs), expected, 100 * torch.finfo(dtype).eps)


def test_a_radial_table_at_both_ends_of_its_range(cuda_route):
    case, function = Convolution(small_table(), 130, device=cuda_route), wavy(8)
    table = keyreduce.equivariant.RadialTable.fit(function, 0, 2, 1e-6).to(cuda_route)
    distances = torch.linspace(0, 2, 130, dtype=torch.float64, device=cuda_route)
    inputs = *case.inputs()[:2], distances.requires_grad_()

    def ours(*operands):
        return (keyreduce.equivariant.convolve_radial(case.graph, case.product, *operands, table),)

    expected = with_gradients(lambda x, y, r: case.naive(x, y, function(r)), inputs)
    assert_near(with_gradients(ours, inputs), expected, 1e-5)


# Shared memory holds 24 components, or 16 with the direction of a second derivative.
@pytest.mark.parametrize(
    ("components", "degrees"),
    [(2, (8, 1)), (16, (2,)), (17, (2,)), (24, (1, 2)), (25, (2,))],
    ids=str,
)
def test_a_contraction_in_shared_memory_and_beyond(components, degrees, cuda_route):
    case = Contraction(degrees, 3, 11, (components, 2), cuda_route)
    inputs = case.inputs()
    for results in with_gradients, force_training:
        assert_near(results(case.ours, inputs), results(case.naive, inputs), 1e-12)


def test_the_contraction_of_mace_takes_no_scratch_memory(cuda_route):
    if cuda_route.type == "cuda":
        pytest.skip("allocations are recorded on the CPU only")
    case = Contraction((2,), 2, 16, (16, 1))
    inputs = case.inputs()
    # The profiler would also see the scratch memory of grouping the species.
    inputs[1].requires_grad = False
    assert largest_allocation(lambda: force_training(case.ours, inputs)) == inputs[0].nbytes


def test_a_repeated_edge_adds_nothing_even_if_it_is_infinite(cuda_route):
    """A batch that is not full repeats its last edge, which a factor of 0 would turn into NaN."""
    graph = keyreduce.SparseGraph.from_edge_index(torch.zeros(2, 1, dtype=torch.int64), 1)
    graph, infinite = graph.to(cuda_route), torch.full((1, 1), torch.inf, device=cuda_route)
    blocks = [(1, 1)], [1], [(1, 1)], [(0, 0, 0)], [torch.ones(1, 1, 1)]
    product = keyreduce.equivariant.TensorProduct(*blocks).to(cuda_route)
    assert_same(keyreduce.equivariant.convolve(graph, product, *[infinite] * 3), infinite)
    assert_same(keyreduce.gspmm(graph, "mul", "sum", infinite, infinite[0]), infinite)
