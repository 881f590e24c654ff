"""Calls that exceed the memory are refused, and none returns memory that it did not write."""

import json
import sys

import pytest
import torch
from keyreduce import SparseGraph
from keyreduce.equivariant import TensorProduct, convolve
from support.assertions import raises
from support.processes import run_python

UNDER_A_CAP = """
import json, resource, torch
from keyreduce import SparseGraph
from keyreduce.equivariant import *
torch.set_num_threads(1)
one, ids = torch.ones(1, 1, 1), torch.zeros(10**5, dtype=torch.int64)
wide = TensorProduct([(4096, 1)], [1], [(4096, 1)], [(0, 0, 0)], [one])
narrow = TensorProduct([(1, 1)] * 512, [1], [(1, 1)], [(0, 0, 0)], [one])
table = RadialTable.fit(lambda r: r[:, None].expand(-1, 4096), 0.0, 1.0)
square = Polynomial([torch.ones(1, 1, 1, 1)])
def ones(*shape):
    return torch.ones(shape[-1]).expand(shape)
def graph(sources, destinations, edges=1):
    return SparseGraph((sources, destinations), ids[:edges], ids[:edges])
def backward():
    weights = ones(10**5, 4096).requires_grad_()
    out = convolve(graph(1, 1, 10**5), wide, ones(1, 4096), ones(10**5, 1), weights)
    torch.autograd.grad(out.sum(), weights)
calls = {
    "result": lambda: convolve(graph(1, 10**5), wide, ones(1, 4096), ones(1, 1), ones(1, 4096)),
    "backward": backward,
    "padding": lambda: convolve(
        graph(10**5, 1), narrow, torch.empty(10**5, 512), ones(1, 1), ones(1, 1)
    ),
    "radial": lambda: convolve_radial(
        graph(1, 10**5), wide, ones(1, 4096), ones(1, 1), ones(1), table
    ),
    "contract": lambda: contract(square, ones(10**5, 4096, 1), torch.ones(1, 1, 4096), ids),
    "coefficients": lambda: TensorProduct(
        [(1, 1000)], [1000], [(1, 1000)], [(0, 0, 0)], [ones(1000, 1000, 1000)]
    ),
}
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 400_000_000, resource.RLIM_INFINITY))
def outcome(call):
    try:
        return str(call())
    except Exception as error:
        return f"{type(error).__name__}: {error}"
print(json.dumps({name: outcome(call) for name, call in calls.items()}))
"""


@pytest.fixture(scope="module")
def capped():
    """The outcome of each call in a process that may map only 400 MB more."""
    if sys.platform != "linux":
        pytest.skip("the limits on memory are read on Linux only")
    return json.loads(run_python(UNDER_A_CAP))


@pytest.mark.large
@pytest.mark.parametrize(
    "call", ["result", "backward", "padding", "radial", "contract", "coefficients"]
)
def test_what_exceeds_the_cap_is_refused(capped, call):
    assert capped[call].startswith("ValueError: keyreduce.equivariant."), capped[call]
    assert "GB of memory" in capped[call]


@pytest.mark.host_errors
@pytest.mark.parametrize("differentiated", ["attributes", "weights"])
def test_a_stored_order_that_names_an_edge_twice_is_refused(differentiated):
    graph = SparseGraph((2, 2), torch.tensor([0, 1, 1]), torch.tensor([1, 0, 1])).prepare()
    product = TensorProduct([(1, 1)], [1], [(1, 1)], [(0, 0, 0)], [torch.ones(1, 1, 1)])
    inputs = {"attributes": torch.ones(3, 1), "weights": torch.ones(3, 1)}
    inputs[differentiated].requires_grad_()
    out = convolve(graph, product, torch.ones(2, 1), *inputs.values())
    (order,) = (one for one in graph.tensors()[10:15] if one.tolist() == [1, 0, 2])
    # An edit through NumPy escapes every check of versions.
    order.numpy()[2] = 0
    with raises(IndexError, "graph", "is damaged"):
        out.sum().backward()
