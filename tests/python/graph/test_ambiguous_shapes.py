"""A feature whose shape fits two axes of the other is refused, whichever operator gets it."""

import keyreduce
import pytest
import torch
from support.assertions import raises

pytestmark = pytest.mark.no_kernels
GRAPH = keyreduce.SparseGraph.from_edge_index(torch.tensor([[0], [0]]), 1, torch.tensor([0]))
CALLS = {
    "edge_data": lambda x, w: keyreduce.gspmm(GRAPH, "mul", "sum", x, w),
    "node_data": lambda x, w: keyreduce.gspmm(GRAPH, "mul", "sum", w, x),
    "rhs": lambda x, w: keyreduce.gsddmm(GRAPH, "mul", x, w, "u", "e"),
    "relation": lambda x, w: keyreduce.rspmm(GRAPH, w, x),
}


@pytest.mark.parametrize("name", CALLS)
def test_the_error_shows_both_ways_and_both_work(name):
    call, x, w = CALLS[name], torch.ones(1, 2, 2), torch.tensor([[1.0, 10.0]])
    with raises(ValueError, "fits two axes", f"{name}.unsqueeze(-1)", f"{name}.unsqueeze(1)"):
        call(x, w)
    assert call(x, w.unsqueeze(-1)).tolist() == [[[1, 1], [10, 10]]]
    assert call(x, w.unsqueeze(1)).tolist() == [[[1, 10], [1, 10]]]


@pytest.mark.parametrize(
    ("features", "weights", "advice"),
    [
        ((2, 1), (2,), "edge_data.unsqueeze(-1) to line it up with dimension 1"),
        ((3, 2, 2), (2,), "edge_data.unsqueeze(1).unsqueeze(-1) to line it up with dimension 2"),
        ((2, 2, 2), (2, 2), "edge_data.unsqueeze(1) for dimension 2"),
    ],
)
def test_other_shapes_that_fit_twice(features, weights, advice):
    with raises(ValueError, advice):
        CALLS["edge_data"](torch.ones(1, *features), torch.ones(1, *weights))


@pytest.mark.parametrize("weights", [(), (1,), (3,), (2, 1)], ids=str)
def test_shapes_that_fit_once_still_broadcast(weights):
    x, w = torch.randn(1, 2, 3), torch.randn(1, *weights)
    torch.testing.assert_close(CALLS["edge_data"](x, w)[0], x[0] * w[0])


def test_a_dot_takes_the_last_dimension_of_both():
    out = keyreduce.gsddmm(GRAPH, "dot", torch.eye(2)[None], torch.tensor([[1.0, 10.0]]))
    assert out.tolist() == [[[1], [10]]]
