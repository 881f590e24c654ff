"""The values and gradients of `convolve`, against the definition in float64."""

import keyreduce
import pytest
import torch
from keyreduce import equivariant
from support.allocations import largest_allocation
from support.assertions import assert_all_close, assert_same
from support.equivariant import (
    Convolution,
    force_training,
    random_table,
    small_table,
    table_of,
    with_gradients,
)
from support.inputs import LAYOUTS
from support.processes import run_python

each_layout = pytest.mark.parametrize("layout", ["mul_ir", "ir_mul"])
FLOATS = [torch.float64, torch.float32, torch.bfloat16, torch.float16]


def check(case, dtype=torch.float64):
    inputs = case.inputs(dtype)
    actual = with_gradients(case.ours, inputs)
    assert {one.dtype for one in actual} == {dtype}
    exact = [one.detach().double().requires_grad_() for one in inputs]
    assert_all_close(actual, with_gradients(case.naive, exact))


@each_layout
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels", [(1, 3), (10, 33), (16, 32)], ids=str)
def test_types_and_channels(layout, dtype, channels, device):
    check(Convolution(small_table(layout, channels), device=device), dtype)


@each_layout
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.large) for n in range(2, 12))]
)
def test_random_tables_with_blocks_of_any_size(layout, seed, device):
    torch.manual_seed(seed)
    channels = torch.randint(1, 70 if seed > 1 else 5, (2,)).tolist()
    case = Convolution(random_table(layout, channels), edges=9, device=device)
    check(case, FLOATS[seed % 2])


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels", [(2, 3), (16, 32)], ids=str)
@pytest.mark.parametrize(
    "types",
    [[0, 1, 2, 3, 3, 2, 1, 0], [3, 0, 0, 0, 0, 2, 3, 5], [0, 0, 1, 0, 0, 0, 0, 1]],
    ids=["pairs", "up-to-four", "many"],
)
def test_weights_per_type(types, channels, dtype, device):
    check(Convolution(small_table(channels=channels), 8, types=types, device=device), dtype)


def test_weights_may_have_rows_for_types_that_the_graph_lacks():
    case = Convolution(small_table(), 4, types=[0, 1, 1, 0])
    x, y, w = case.inputs()
    more = torch.cat([w, torch.full_like(w, torch.nan)])
    assert_same(case.ours(x, y, more), case.ours(x, y, w))


@pytest.mark.parametrize("channels", [3, 16])
def test_paths_whose_coefficients_are_all_or_mostly_zero(channels, device):
    table = table_of([(channels, 7)], [12], [(channels, 2)], [(0, 0, 0)] * 2)
    table.coefficients[0].zero_()
    table.coefficients[1].zero_()[3:5, [1, 11]] = 2
    check(Convolution(table, device=device))


def test_blocks_without_channels_or_components(device):
    table = table_of(
        [(0, 3), (2, 0), (2, 3)],
        [0, 3],
        [(0, 1), (2, 2)],
        [(0, 1, 0), (1, 1, 1), (2, 0, 1), (2, 1, 1)],
    )
    check(Convolution(table, device=device))


@pytest.mark.parametrize("strides", LAYOUTS)
@each_layout
def test_any_strides(strides, layout, device):
    case = Convolution(small_table(layout, (16, 3)), device=device)
    inputs = case.inputs()
    upstream = torch.randn_like(case.ours(*inputs)[0])
    strided = [LAYOUTS[strides](one.detach()).requires_grad_() for one in inputs]
    assert_same(
        with_gradients(case.ours, strided, LAYOUTS[strides](upstream)),
        with_gradients(case.ours, inputs, upstream),
    )


def test_rows_that_are_expanded(device):
    case = Convolution(small_table(), device=device)
    inputs = [one[:1].expand_as(one) for one in case.inputs()]
    assert_all_close(with_gradients(case.ours, inputs), with_gradients(case.naive, inputs))


@pytest.mark.parametrize("by_source", [False, True])
def test_a_compressed_graph_with_int32_ids(by_source, device):
    case = Convolution(small_table(), device=device)
    offsets, ids, order = case.graph.csr() if by_source else case.graph.csc()
    case.src, case.dst = case.src[order], case.dst[order]
    names = ("csrc_ids", "dst_ids") if by_source else ("cdst_ids", "src_ids")
    case.graph = keyreduce.SparseGraph(
        case.size, **dict(zip(names, (offsets.int(), ids.int()), strict=True))
    )
    check(case)


def test_a_nan_stays_in_its_channel_and_its_edge(device):
    case = Convolution(table_of([(3, 1)], [1], [(3, 1)] * 2, [(0, 0, 0), (0, 0, 1)]), device=device)
    case.table.coefficients[0].fill_(1), case.table.coefficients[1].fill_(2)
    case.product = equivariant.TensorProduct(*case.table)
    inputs = case.inputs()
    inputs[2].data[2, 3] = torch.nan
    actual, expected = with_gradients(case.ours, inputs), with_gradients(case.naive, inputs)
    assert [int(one.isnan().sum()) for one in actual] == [1, 1, 1, 0]
    assert_all_close(actual, expected)


@pytest.mark.parametrize("edges", [300, pytest.param(200_000, marks=pytest.mark.large)])
def test_a_node_with_many_edges_loses_no_accuracy(edges, device):
    case = Convolution(small_table(), edges, (1, 2), device=device, dst=torch.ones(edges).long())
    inputs = [one.detach().abs().float().requires_grad_() for one in case.inputs()]
    exact = [one.detach().double().requires_grad_() for one in inputs]
    assert_all_close(with_gradients(case.ours, inputs), with_gradients(case.naive, exact))


def test_autocast_promotes_mixed_types():
    case = Convolution(small_table())
    x, y, w = case.inputs(torch.float32)
    with torch.autocast("cpu"):
        assert_same(case.ours(x, y, w.bfloat16()), case.ours(x, y, w.bfloat16().float()))


@pytest.mark.large
@pytest.mark.parametrize("types", [None, 2500, 7], ids=["per-edge", "pairs", "few-types"])
def test_the_same_bits_on_any_number_of_threads(types, device):
    dst = torch.where(torch.rand(5000) < 0.5, 7, torch.randint(90, (5000,)))
    ids = None if types is None else torch.randperm(5000) % types
    case = Convolution(small_table(channels=(32, 21)), 5000, (60, 90), ids, device, dst)
    inputs, runs, threads = case.inputs(torch.float32), [], torch.get_num_threads()
    upstream = torch.randn_like(case.ours(*inputs)[0])
    try:
        for count in 1, 2, 7:
            torch.set_num_threads(count)
            runs.append(
                [*with_gradients(case.ours, inputs, upstream), *force_training(case.ours, inputs)]
            )
    finally:
        torch.set_num_threads(threads)
    assert_same(runs[1:], runs[:1] * 2)
    assert_all_close(
        runs[0][:4], with_gradients(case.naive, [one.double() for one in inputs], upstream)
    )


@pytest.mark.large
def test_no_pass_allocates_a_row_of_the_result_per_edge():
    case = Convolution(table_of([(8, 9)], [9], [(8, 9)], [(0, 0, 0)]), 4000, (20, 20))
    inputs = case.inputs()
    messages = 4000 * 72 * 8
    assert largest_allocation(lambda: force_training(case.naive, inputs)) >= messages
    assert largest_allocation(lambda: force_training(case.ours, inputs)) <= messages / 8


@pytest.mark.large
@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_the_narrower_instruction_sets(isa):
    if isa == "avx2" and keyreduce.build_info().cpu_instruction_set == "baseline":
        pytest.skip("this processor lacks AVX2")
    source = """
        import keyreduce, torch
        from support.assertions import assert_all_close
        from support.equivariant import *

        torch.manual_seed(0)
        for dtype in torch.float64, torch.float32, torch.float16:
            for channels in [1, 8], [3, 21]:
                table = random_table("mul_ir", channels)
                for case in Convolution(table), Contraction(channels=channels[1]):
                    inputs = case.inputs(dtype)
                    exact = [one.detach().double().requires_grad_() for one in inputs]
                    assert_all_close(with_gradients(case.ours, inputs), with_gradients(case.naive,
                    exact))
        print(keyreduce.build_info().cpu_instruction_set)
    """
    assert run_python(source, KEYREDUCE_CPU_ISA=isa).split() == [isa]


def test_repr_shows_blocks_and_paths():
    assert repr(
        equivariant.TensorProduct(*table_of([(2, 3)], [1, 5], [(2, 1)], [(0, 1, 0)], "ir_mul"))
    ) == (
        "TensorProduct(node_blocks=[(2, 3)], edge_blocks=[1, 5], out_blocks=[(2, 1)], "
        "paths=[(0, 1, 0)], layout='ir_mul', device=cpu)"
    )
