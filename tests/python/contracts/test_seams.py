"""Single cases at the edges of the library: 16-bit broadcasts, traces, errors and CUDA streams."""

import keyreduce
import pytest
import torch
from keyreduce import Plan, SparseGraph
from support import raises, script
from torch import Tensor


def pair(device="cpu"):
    """Two edges from node 0 to node 0, with a type each."""
    zeros = torch.zeros(2, dtype=torch.int64, device=device)
    return SparseGraph((1, 1), zeros, zeros, edge_type=torch.arange(2, device=device))


def _mapped(graph, x, w):
    return torch.vmap(lambda one: keyreduce.gspmm(graph, "mul", "sum", x, one), 2)(w[:, None])


# In each, the one number `x` multiplies every element of `w [2, 2]`, so dx is the sum of `w`.
BROADCASTS = {
    "gspmm": lambda g, x, w: keyreduce.gspmm(g, "mul", "sum", x, w),
    "gspmm_by_heads": lambda g, x, w: keyreduce.gspmm(
        g, "mul", "sum", x.expand(1, 2)[:, None] * x.new_tensor([1, 0]), w[..., None]
    ),
    "rspmm": lambda g, x, w: keyreduce.rspmm(g, w, x),
    "gsddmm": lambda g, x, w: keyreduce.gsddmm(g, "mul", x, w, "u", "e"),
    "dot": lambda g, x, w: keyreduce.gsddmm(g, "dot", x, w[..., None], "v", "e"),
    "vmap": _mapped,
}


@pytest.mark.parametrize("name", BROADCASTS)
@pytest.mark.parametrize(
    ("dtype", "w", "expected"),
    [(torch.float16, [[4e4, -4e4]] * 2, 0), (torch.bfloat16, [[256, -256], [1, 0]], 1)],
    ids=["float16", "bfloat16"],
)
def test_a_broadcast_gradient_is_rounded_once(name, dtype, w, expected, device):
    x = torch.ones(1, 1, dtype=dtype, device=device, requires_grad=True)
    out = BROADCASTS[name](pair(device), x, x.new_tensor(w))
    assert out.dtype == dtype
    assert torch.autograd.grad(out, x, torch.ones_like(out))[0].item() == expected


def test_the_gradient_of_shared_edge_data_in_a_dot_is_rounded_once(device):
    w = torch.ones(2, 1, dtype=torch.bfloat16, device=device, requires_grad=True)
    x = w.new_tensor([[[512], [1], [-512]]])
    keyreduce.gsddmm(pair(device), "dot", x, w, "u", "e").sum().backward()
    assert w.grad.tolist() == [[1], [1]]


def edit_in_a_script(keys: Tensor) -> tuple[Tensor, Tensor]:
    plan, graph = Plan(keys, 0), SparseGraph((3, 3), keys, keys, None, None, None, None)
    plan.keys.zero_()
    graph.to(keys.device, non_blocking=True).coo()[0].zero_()
    return plan.keys, graph.coo()[0]


def test_accessors_give_copies_under_torchscript():
    keys, sources = script(edit_in_a_script)(torch.tensor([2, 1]))
    assert (keys.tolist(), sources.tolist()) == ([[1], [2]], [2, 1])


def test_editing_shared_ids_before_the_backward_pass_is_an_error():
    sources, x = torch.tensor([0, 1]), torch.ones(2, requires_grad=True)
    graph = SparseGraph((2, 1), sources, cdst_ids=torch.tensor([0, 2]))
    total = keyreduce.gspmm(graph, "copy_lhs", "sum", x).sum()
    sources.zero_()
    with raises(RuntimeError, "modified by an inplace operation"):
        total.backward()


def test_a_second_backward_pass_needs_retain_graph():
    total = keyreduce.gspmm(pair(), "copy_lhs", "sum", torch.ones(1, requires_grad=True)).sum()
    total.backward()
    with raises(RuntimeError, "a second time"):
        total.backward()


def test_bools_are_not_taken_for_integers():
    values, keys = torch.ones(2), torch.eye(2, dtype=torch.int64)
    with raises(TypeError, "by_key", "columns", "list of bool"):
        keyreduce.by_key(values, keys, [True, False])
    with raises(TypeError, "Plan", "columns", "got bool"):
        Plan(keys, True)
    with raises(TypeError, "hag.build", "capacity", "got bool"):
        keyreduce.hag.build(pair(), True)


def test_the_gradient_of_a_complex_broadcast_is_refused_by_name():
    reduced = torch.ones(1, dtype=torch.complex64, requires_grad=True)
    with raises(TypeError, "Plan.broadcast", "reduced", "complex64"):
        Plan(torch.tensor([0, 0]), 0).broadcast(reduced).abs().sum().backward()


@pytest.mark.host_errors
@pytest.mark.parametrize("value", [-1, 99])
@pytest.mark.parametrize(("position", "part"), [(6, "offsets"), (7, "order"), (11, "offsets")])
def test_selecting_from_a_damaged_graph_names_the_damage(position, part, value):
    graph = SparseGraph((2, 2), torch.tensor([1, 0]), torch.tensor([0, 1])).prepare()
    graph.tensors()[position][1] = value
    with raises(IndexError, "select_edges", "damaged", part, f"got {value}"):
        graph.select_edges(torch.tensor([True, False]))


def test_a_huge_edge_type_is_reported_as_it_came():
    ids = torch.tensor([0])
    with raises(ValueError, "SparseGraph", "edge_type", 2**62):
        SparseGraph((1, 1), ids, ids, edge_type=torch.tensor([2**62]))


@pytest.mark.parametrize("name", ["_group", "_group_gradient"])
def test_operators_that_wait_for_the_device_say_so(name):
    tags = getattr(torch.ops.reduce, name).default.tags
    assert {torch.Tag.cudagraph_unsafe, torch.Tag.dynamic_output_shape} <= set(tags)


def test_a_view_derived_on_one_stream_is_ready_on_another(gpu):
    src, dst = torch.randint(100, (2, 5000), device=gpu)
    graph, x = SparseGraph((100, 100), src, dst), torch.ones(100, device=gpu)
    deriving, reading = torch.cuda.Stream(), torch.cuda.Stream()
    # The first use of a kernel or a stream can wait for the whole device, and hide the race.
    for stream in (deriving, reading):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            keyreduce.gspmm(SparseGraph((100, 100), dst, src), "copy_lhs", "sum", x)
    torch.cuda.synchronize()
    with torch.cuda.stream(deriving):
        torch.cuda._sleep(200_000_000)
        keyreduce.gspmm(graph, "copy_lhs", "sum", x)
    with torch.cuda.stream(reading):
        degrees = keyreduce.gspmm(graph, "copy_lhs", "sum", x).tolist()
    assert degrees == dst.bincount(minlength=100).tolist()
