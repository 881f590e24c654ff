"""The short cuts of eager calls on the CPU, on both sides of each of their thresholds."""

import pytest
import torch
from keyreduce import scatter
from support.assertions import assert_close, assert_same, raises
from torch.autograd import grad

pytestmark = pytest.mark.large


def on_any_threads(call):
    """Give the results of `call`, which must not depend on the number of threads."""
    runs = []
    for threads in (1, 2, 7):
        torch.set_num_threads(threads)
        runs.append(call())
    assert_same(runs[1:], [runs[0]] * 2)
    return runs[0]


# Each entry is (rows, groups, width).
PRODUCTS = {
    "mostly empty": (255, 4096, 2),
    "one piece": (32_767, 50, 1),
    "two pieces": (32_768, 50, 1),
    "many groups": (40_000, 20_000, 3),
}


@pytest.mark.parametrize(("rows", "groups", "width"), PRODUCTS.values(), ids=list(PRODUCTS))
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_the_gradient_of_a_product(rows, groups, width, dtype):
    occupied = torch.tensor([0, groups - 1, *torch.randint(groups, (10,)).tolist()])
    index = occupied[torch.randint(len(occupied), (rows,))]
    # The rows are strided. One group has a zero, and another has one at each end.
    src = (1 + torch.randn(rows, width + 1, dtype=dtype) / 100)[:, :width]
    index[[0, 1, -1]], src[[0, 1, -1], 0] = occupied[[0, 1, 1]], 0
    upstream = torch.randn(groups, width, dtype=dtype)
    exact, src = src.double().clone().requires_grad_(), src.requires_grad_()
    total = sum(exact[index == g].prod(0) @ upstream[g].double() for g in occupied.unique())

    def call():
        result = scatter.scatter_mul(src, index, 0, dim_size=groups)
        return result, grad(result, src, upstream)[0]

    result, gradient = on_any_threads(call)
    assert_close(result, scatter.scatter_mul(src.detach(), index, 0, dim_size=groups))
    assert_close(gradient, grad(total, exact)[0])


def test_a_product_keeps_its_index():
    src, index = torch.full((4000,), 2.0, requires_grad=True), torch.arange(4000) // 2
    upstream = torch.arange(2000.0)
    result = scatter.scatter_mul(src, index)
    index.zero_()
    assert_same(grad(result, src, upstream)[0], 2 * upstream.repeat_interleave(2))


@pytest.mark.parametrize("shape", [(1, 70, 1), (3, 70, 5), (2, 9000, 40)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("family", ["scatter_max", "segment_max_csr"])
def test_winners_and_their_gradient(shape, dtype, family):
    batches, rows, width = shape
    # Groups have 10 rows, and one more is empty.
    groups = rows // 10
    src = torch.randint(-5, 5, shape).to(dtype).requires_grad_()
    upstream = torch.randn(batches, groups + 1, width).to(dtype)
    ids = (
        (torch.arange(rows) // 10, 1, None, groups + 1)
        if family == "scatter_max"
        else ((10 * torch.arange(groups + 2)).clamp_max(rows)[None],)
    )

    def call(create_graph=False):
        values, positions = getattr(scatter, family)(src, *ids)
        given = upstream.clone().requires_grad_(create_graph)
        return values, positions, grad(values, src, given, create_graph=create_graph)[0]

    values, positions, gradient = on_any_threads(call)
    greatest, first = src.detach().view(batches, groups, 10, width).max(2)
    first += 10 * torch.arange(groups)[:, None]
    assert_same(values, torch.cat([greatest, torch.zeros_like(greatest[:, :1])], 1))
    assert_same(positions, torch.cat([first, torch.full_like(first[:, :1], rows)], 1))
    assert_same(gradient, torch.zeros_like(src).scatter(1, first, upstream[:, :-1]))
    assert_same(call(create_graph=True)[2], gradient)


def test_a_position_past_the_last_row_is_an_error():
    with raises(IndexError, "positions", "3"):
        torch.ops.reduce._take_winners(torch.ones(3), torch.tensor([0, 3]), 0, "scatter")


@pytest.mark.parametrize("rows", [4096, 4097], ids=["sorted", "scattered"])
@pytest.mark.parametrize("name", ["std", "logsumexp", "softmax", "log_softmax"])
def test_statistics_of_small_and_larger_inputs(rows, name):
    index = torch.randint(6, (rows,))
    src = torch.randn(rows, 2, requires_grad=True)
    exact = src.detach().double().requires_grad_()
    parts = [getattr(exact[index == group], name)(0) for group in range(6)]
    is_per_row = "softmax" in name
    expected = (
        torch.cat(parts)[index.argsort(stable=True).argsort()] if is_per_row else torch.stack(parts)
    )
    upstream = torch.randn(expected.shape)

    def call():
        result = getattr(scatter, f"scatter_{name}")(src, index, 0)
        return result, grad(result, src, upstream)[0]

    result, gradient = on_any_threads(call)
    assert_close(result, expected)
    assert_close(gradient, grad(expected, exact, upstream.double())[0])


def test_the_offsets_may_be_edited_before_the_backward_pass():
    src, indptr = torch.ones(3, requires_grad=True), torch.tensor([0, 1, 1, 3])
    result = scatter.segment_mean_csr(src, indptr)
    indptr[1:3] = 2
    assert grad(result, src, torch.tensor([1.0, 5, 4]))[0].tolist() == [1, 2, 2]
