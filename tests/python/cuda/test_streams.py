"""Streams, synchronisation, graph capture and devices. Only a real GPU can show most of these."""

import warnings

import keyreduce
import pytest
import torch
from keyreduce import equivariant, scatter
from support.assertions import assert_same
from support.entry_points import KEYED, each_operator
from support.equivariant import Contraction, table_of, wavy
from support.inputs import offsets_of, random_block, random_index, random_values
from support.waits import captured, on_synchronisation

ROWS, GROUPS = 20_000, 7
KEYED_OPS = "sum", "mean", "var", "std", "min", "max", "prod", "logsumexp"
GRAPH_OPS = "sum", "mean", "min", "max"
# The calls that must never wait for the device, each with its variants.
UNSYNCHRONISED = {
    "by_index": KEYED_OPS,
    "by_offsets": KEYED_OPS,
    "Plan": KEYED_OPS,
    "reduce_many": ["std"],
    "softmax": ["log"],
    "scatter": ["sum", "mean", "max"],
    "segment_csr": ["sum", "max"],
    "rspmm": GRAPH_OPS,
    "gspmm": GRAPH_OPS,
    "gsddmm": ["dot", "sub"],
    "edge_softmax": [""],
    "convolve": ["per_edge", "per_type", "radial"],
    "contract": [""],
}
each_unsynchronised = pytest.mark.parametrize(
    ("name", "op"), [(name, op) for name, ops in UNSYNCHRONISED.items() for op in ops]
)


def convolution_of(graph, kind, device):
    """Return a convolution whose three operands are parts of one matrix."""
    product = equivariant.TensorProduct(*table_of([(4, 2)], [3], [(4, 3)], [(0, 0, 0)])).to(device)
    if kind == "radial":
        table = equivariant.RadialTable.fit(wavy(4), 0, 1, 1e-3).to(device)
        return lambda x: equivariant.convolve_radial(
            graph, product, x, x[:, :3], x[:, 3].sigmoid(), table
        )
    rows = GROUPS if kind == "per_type" else ROWS
    return lambda x: equivariant.convolve(graph, product, x, x[:, :3], x[:rows, 4:], rows < ROWS)


def step_of(name, op, device):
    """A forward and backward pass as a function of the values, with its keys made beforehand."""
    index = random_index(ROWS, GROUPS, device)
    offsets, plan = offsets_of(index, GROUPS), keyreduce.Plan(index, 0)
    edges = torch.stack([torch.arange(ROWS, device=device), index])
    graph = keyreduce.SparseGraph.from_edge_index(edges, ROWS, index, GROUPS).prepare()
    polynomial = Contraction(components=(4, 2), device=device).polynomial
    forward = {
        "by_index": lambda x: keyreduce.by_index(x, index, GROUPS, op),
        "by_offsets": lambda x: keyreduce.by_offsets(x, offsets, op),
        "Plan": lambda x: plan.reduce(x, op)[0],
        "reduce_many": lambda x: torch.cat(plan.reduce_many(x, [op, "mean", "min", "max"])),
        "softmax": lambda x: plan.softmax(x, log=True),
        "scatter": lambda x: scatter.scatter(x.T, index, dim_size=GROUPS, reduce=op),
        "segment_csr": lambda x: scatter.segment_csr(x, offsets, reduce=op),
        "rspmm": lambda x: keyreduce.rspmm(graph, x[:GROUPS], x, x[:, 0], op=op),
        "gspmm": lambda x: keyreduce.gspmm(graph, "mul", op, x, x[:, 0]),
        "gsddmm": lambda x: keyreduce.gsddmm(graph, op, x, x.cos()),
        "edge_softmax": lambda x: keyreduce.edge_softmax(graph, x),
        "convolve": name == "convolve" and convolution_of(graph, op, device),
        "contract": lambda x: equivariant.contract(
            polynomial, x.view(-1, 2, 4), x[: 5 * GROUPS, :2].unflatten(0, (GROUPS, 5)), index
        ),
    }[name]

    def step(values):
        leaf = values.detach().requires_grad_()
        result = forward(leaf)
        return [result.detach(), *torch.autograd.grad(result.square().sum(), leaf)]

    return step


@pytest.mark.large
@each_unsynchronised
def test_every_run_gives_the_same_bits(name, op, device):
    step, values = step_of(name, op, device), random_values(ROWS, 8, device=device)
    assert_same(step(values), step(values))


@each_unsynchronised
def test_never_synchronises(name, op, gpu):
    step, values = step_of(name, op, gpu), random_values(ROWS, 8, device=gpu)
    expected = step(values)
    with on_synchronisation("error"):
        result = step(values)
    assert_same(result, expected)


def count_warnings(text, call, capfd):
    """Count the warnings with `text` that `call` gives.

    A warning from inside `torch.ops` becomes a Python warning in torch 2.16, but torch 2.11 writes
    it to the C `stderr`.
    """
    capfd.readouterr()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        call()
    return sum(text in str(one.message) for one in caught) + capfd.readouterr().err.count(text)


@pytest.mark.parametrize("namespace", [torch.ops.aten, torch], ids=["torch.ops", "torch"])
def test_every_warning_from_cpp_is_counted(namespace, device, capfd):
    """The variance of one number warns on every call, as a synchronisation does."""
    one = torch.ones(1, device=device)
    assert count_warnings("of freedom", lambda: [namespace.var(one) for _ in range(3)], capfd) == 3


@each_operator(KEYED)
def test_grouping_synchronises_once_for_all_key_tables(operator, gpu, capfd):
    block = random_block(device=gpu)
    with on_synchronisation("warn"):
        count = count_warnings("synchronizing CUDA", lambda: operator.keyed(block, [0]), capfd)
    assert count == 1


@each_unsynchronised
def test_captured_graph_replays_on_new_values(name, op, gpu):
    step, values = step_of(name, op, gpu), random_values(ROWS, 8, device=gpu)
    graph, results = captured(lambda: step(values))
    for _ in range(2):
        values.normal_()
        graph.replay()
        assert_same(results, step(values))


def test_a_graph_keeps_nothing_that_was_only_captured(gpu):
    edges = torch.stack([random_index(ROWS, 99, gpu), random_index(ROWS, 99, gpu)])
    warm, graph = (keyreduce.SparseGraph.from_edge_index(edges, 99) for _ in range(2))
    x = random_values(99, 8, device=gpu)
    expected = keyreduce.gspmm(warm, "copy_lhs", "sum", x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        keyreduce.gspmm(graph, "copy_lhs", "sum", x)
    assert_same(keyreduce.gspmm(graph, "copy_lhs", "sum", x), expected)


@each_unsynchronised
def test_work_goes_to_the_current_stream(name, op, gpu):
    step, values = step_of(name, op, gpu), random_values(ROWS, 8, device=gpu)
    expected, late = step(values), torch.zeros_like(values)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        # A kernel on any other stream would read the zeros.
        torch.cuda._sleep(50_000_000)
        result = step(late.copy_(values))
    torch.cuda.synchronize()
    assert_same(result, expected)


@each_operator()
def test_tensors_on_a_gpu_that_is_not_the_current_one(operator, gpu):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    other = torch.device("cuda", 1 - min(gpu.index, 1))
    operator.check_grouped(random_values(90, 4, device=other), random_index(90, 4, other))
    assert torch.cuda.current_device() == gpu.index


def test_a_view_built_on_one_stream_is_ready_on_another(gpu):
    src, dst = torch.randint(100, (2, 5000), device=gpu)
    graph, x = keyreduce.SparseGraph((100, 100), src, dst), torch.ones(100, device=gpu)
    building, reading = torch.cuda.Stream(), torch.cuda.Stream()
    # The first use of a kernel or a stream can wait for the whole device, and hide the race.
    for stream in (building, reading):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            keyreduce.gspmm(keyreduce.SparseGraph((100, 100), dst, src), "copy_lhs", "sum", x)
    torch.cuda.synchronize()
    with torch.cuda.stream(building):
        torch.cuda._sleep(200_000_000)
        keyreduce.gspmm(graph, "copy_lhs", "sum", x)
    with torch.cuda.stream(reading):
        degrees = keyreduce.gspmm(graph, "copy_lhs", "sum", x).tolist()
    assert degrees == dst.bincount(minlength=100).tolist()
