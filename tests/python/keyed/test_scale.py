"""Sizes at which 32-bit positions overflow or quadratic work would show. They need about 12 GB."""

import keyreduce
import pytest
import torch
from support.assertions import assert_same
from support.entry_points import each_sum
from support.inputs import random_values

pytestmark = [pytest.mark.slow, pytest.mark.large]
MANY = 100_000_000


@each_sum(["by_key", "by_offsets"])
def test_input_above_two_to_the_31_elements(operator, device):
    rows, width = 2**15 + 8, 2**16
    values = torch.zeros(rows, width, dtype=torch.bfloat16, device=device)
    # The last eight rows lie past element 2**31.
    values[0], values[-2], values[-1], values[-1, -1] = 1, 2, 4, 8
    index = torch.arange(rows, device=device)
    index = index % 2 if operator.name == "by_key" else (index == rows - 1).long()

    result = operator.grouped(values.requires_grad_(), index)
    assert_same(result, torch.stack([values[0] + values[-2], values[-1]]))

    upstream = random_values(2, width, dtype=values.dtype, device=device)
    (derivative,) = torch.autograd.grad(result, values, upstream)
    for part in (slice(16), slice(-16, None)):
        assert_same(derivative[part], upstream[index[part]])


@each_sum(["by_index"])
def test_output_above_two_to_the_31_elements(operator, device):
    groups = 2**15 + 8
    values = random_values(2, 2**16, dtype=torch.float16, device=device)
    result = operator.grouped(values, [groups - 1, 0], groups, empty=3)
    assert_same(result[[-1, 0]], values)
    assert [bound.item() for bound in result[1:-1].aminmax()] == [3, 3]


@pytest.mark.parametrize("name", ["gspmm", "rspmm", "hag", "dot"])
def test_node_features_above_two_to_the_31_elements(name, device):
    nodes, width = 2**15 + 8, 2**16
    x = torch.zeros(nodes, width, dtype=torch.bfloat16, device=device)
    x[0], x[-1], x[-1, -1] = 1, 2, 4
    src, dst = torch.tensor([[nodes - 1, 0, nodes - 1], [1, 1, 0]], device=device)
    graph = keyreduce.SparseGraph((nodes, 2), src, dst, edge_type=torch.zeros_like(src))
    ones = x.new_ones(2, width)
    result = {
        "gspmm": lambda: keyreduce.gspmm(graph, "mul", "sum", x, x.new_ones(3)),
        "rspmm": lambda: keyreduce.rspmm(graph, ones[:1], x),
        "hag": lambda: keyreduce.hag.aggregate(keyreduce.hag.build(graph, always=True), x),
        "dot": lambda: keyreduce.gsddmm(graph, "dot", x, ones),
    }
    x.requires_grad_()
    out = result[name]()
    assert_same(out, x[src].sum(1, True) if name == "dot" else torch.stack([x[-1], x[-1] + x[0]]))
    (derivative,) = torch.autograd.grad(out, x, torch.ones_like(out))
    assert_same(derivative[[0, -2, -1]], x.new_tensor([[1], [0], [2]]).expand(3, width))


def scattered_index(device):
    """Each of 1000 groups has the same number of rows, far apart."""
    return torch.arange(MANY, dtype=torch.int32, device=device).remainder_(1000)


@each_sum()
def test_a_hundred_million_rows(operator, device):
    index = scattered_index(device)
    if operator.name == "by_offsets":
        index = index.view(-1, 1000).T.flatten()
    values = index.remainder(7).float().requires_grad_()
    result = operator.grouped(values, index, 1000)
    groups = torch.arange(1000.0, device=device)
    assert_same(result, groups % 7 * (MANY // 1000))
    assert torch.autograd.grad(result, values, groups)[0].equal(index.float())


def test_a_hundred_million_distinct_keys(device):
    keys = torch.arange(MANY, device=device).mul_(0x9E3779B97F4A7C1).bitwise_xor_(12345)
    values, distinct, _, _ = keyreduce.by_key(keys, keys, 0)
    assert len(values) == MANY
    assert values.equal(distinct[:, 0])
    assert (values[1:] > values[:-1]).all()


def test_a_hundred_million_edges(device):
    dst = scattered_index(device)
    graph = keyreduce.SparseGraph((1000, 1000), 999 - dst, dst)
    x = (torch.arange(1000.0, device=device) % 7)[:, None].repeat(1, 4).requires_grad_()
    weights = torch.ones(MANY, device=device, requires_grad=True)
    result = keyreduce.gspmm(graph, "mul", "sum", x, weights)
    assert_same(result, x.flip(0) * (MANY // 1000))
    of_x, of_weights = torch.autograd.grad(result.sum(), [x, weights])
    assert (of_x == MANY // 1000).all()
    assert (of_weights.view(-1, 1000) == x.flip(0).sum(1)).all()
