"""Streams, synchronisation, graph capture and devices. Only a real GPU can show these."""

import contextlib
import warnings

import keyreduce
import pytest
import torch
from support.assertions import assert_same
from support.entry_points import KEYED, each_op, each_operator
from support.inputs import offsets_of, random_block, random_index, random_values

ROWS, GROUPS = 20_000, 7
each_unsynchronised = pytest.mark.parametrize("name", ["by_index", "by_offsets", "Plan", "rspmm"])


def step_of(name, op, device):
    """A forward and backward pass as a function of the values, with its keys made beforehand."""
    index = random_index(ROWS, GROUPS, device)
    offsets, plan = offsets_of(index, GROUPS), keyreduce.Plan(index, 0)
    edges = torch.stack([torch.arange(ROWS, device=device), index])
    graph = keyreduce.SparseGraph.from_edge_index(edges, ROWS, index, GROUPS).prepare()
    graph_op = op if op in ("sum", "min", "max") else "mean"
    forward = {
        "rspmm": lambda x: keyreduce.rspmm(graph, x[:GROUPS], x, x[:, 0], op=graph_op),
        "by_index": lambda values: keyreduce.by_index(values, index, GROUPS, op),
        "by_offsets": lambda values: keyreduce.by_offsets(values, offsets, op),
        "Plan": lambda values: plan.reduce(values, op)[0],
    }[name]

    def step(values):
        leaf = values.detach().requires_grad_()
        result = forward(leaf)
        return [result.detach(), *torch.autograd.grad(result.square().sum(), leaf)]

    return step


@contextlib.contextmanager
def on_synchronisation(mode):
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@each_op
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
def test_grouping_synchronises_once_per_key_table(operator, gpu, capfd):
    block = random_block(device=gpu)
    with on_synchronisation("warn"):
        count = count_warnings("synchronizing CUDA", lambda: operator.keyed(block, [0]), capfd)
    assert count == 3


@each_op
@each_unsynchronised
def test_captured_graph_replays_on_new_values(name, op, gpu):
    step, values = step_of(name, op, gpu), random_values(ROWS, 8, device=gpu)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step(values)
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step(values)
    for _ in range(2):
        values.normal_()
        graph.replay()
        assert_same(captured, step(values))


def test_a_graph_keeps_nothing_that_was_only_captured(gpu):
    edges = torch.stack([random_index(ROWS, 99, gpu), random_index(ROWS, 99, gpu)])
    warm, graph = (keyreduce.SparseGraph.from_edge_index(edges, 99) for _ in range(2))
    x = random_values(99, 8, device=gpu)
    expected = keyreduce.gspmm(warm, "copy_lhs", "sum", x)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        keyreduce.gspmm(graph, "copy_lhs", "sum", x)
    assert_same(keyreduce.gspmm(graph, "copy_lhs", "sum", x), expected)


@each_op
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
