"""`distributed.by_key` on real processes equals `by_key` on all their rows.

The functions without `test_` run on every rank, each with the same seed.
"""

import os
import sys
from unittest import mock

import keyreduce
import pytest
import torch
import torch.distributed as dist
from keyreduce.distributed import by_key
from support import reference
from support.assertions import assert_all_close, assert_block_close, raises
from support.inputs import floats_of, random_block
from support.paths import ROOT
from support.processes import TOOLS, run
from support.ranks import Ranks
from support.reference import OPS, Block

pytestmark = pytest.mark.no_kernels


@pytest.fixture(scope="module", params=[2, 3], ids=lambda size: f"{size}-ranks")
def ranks(request, tmp_path_factory):
    group = Ranks(request.param, tmp_path_factory.mktemp("ranks"))
    yield group
    group.close()


def reduced(block, columns, op, function=by_key):
    return Block(
        *function(block.values, block.keys, columns, op, block.gradients, block.gradient_keys)
    )


def joined(blocks):
    firsts = torch.tensor([0, *(len(block.values) for block in blocks)]).cumsum(0).tolist()
    tables = [
        [torch.cat([table[:, :1] + first, table[:, 1:]], 1) for table in block.gradient_keys]
        for block, first in zip(blocks, firsts, strict=False)
    ]
    return Block(
        torch.cat([block.values for block in blocks]),
        torch.cat([block.keys for block in blocks]),
        [torch.cat(parts) for parts in zip(*(block.gradients for block in blocks), strict=True)],
        [torch.cat(parts) for parts in zip(*tables, strict=True)],
    )


def shards(kind, dtype=torch.float64):
    size = dist.get_world_size()
    rows = {"an_empty_rank": [0, 9, 5], "all_empty": [0, 0, 0]}.get(kind, [7, 12, 3])
    blocks = [random_block(count, dtype=dtype) for count in rows[:size]]
    for rank, block in enumerate(blocks):
        if kind == "other_keys":
            block.keys[:, 0] += 2 * rank
        if kind == "ties":
            block.values.clamp_(-0.1, 0.1)
    return blocks


def compare_with_derivatives(kind, op, columns):
    blocks = shards(kind)
    leaves = [[tensor.requires_grad_() for tensor in floats_of(block)] for block in blocks]
    own = leaves[dist.get_rank()]

    def orders(result, inputs, losses):
        """The gradient of `losses` equal losses, and of the sum of its squares over all ranks."""
        loss = losses * sum(y.sin().sum() for y in floats_of(result))
        first = torch.autograd.grad(loss, inputs, create_graph=True)
        second = torch.autograd.grad(sum(g.square().sum() for g in first), own)
        return [g for g, x in zip(first, inputs, strict=True) if any(x is y for y in own)] + list(
            second
        )

    result = reduced(blocks[dist.get_rank()], columns, op)
    assert_block_close(result, reference.by_key(joined(blocks), columns, op))
    alone = reduced(joined(blocks), columns, op, keyreduce.by_key)
    everything = [leaf for part in leaves for leaf in part]
    torch.testing.assert_close(
        orders(result, own, 1), orders(alone, everything, len(blocks)), rtol=1e-7, atol=1e-7
    )
    return [tensor.detach().numpy().tobytes() for tensor in floats_of(result)]


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("columns", [[0], [2, 0], []], ids=str)
@pytest.mark.parametrize(
    "kind", ["shared_keys", "other_keys", "ties", "an_empty_rank", "all_empty"]
)
def test_results_and_two_derivatives_on_every_rank_and_run(kind, columns, op, ranks):
    results = [
        bits for _ in range(2) for bits in ranks.run(compare_with_derivatives, kind, op, columns)
    ]
    assert len({tuple(bits) for bits in results}) == 1


def compare_in_type(dtype, op):
    blocks = shards("shared_keys", dtype)
    if not dtype.is_floating_point and op != "sum":
        blocks = [block._replace(gradients=[], gradient_keys=[]) for block in blocks]
    result = reduced(blocks[dist.get_rank()], [1], op)
    assert [(y.dtype) for y in floats_of(result)] == [reference.result_type(dtype, op)] * len(
        floats_of(result)
    )
    assert result.keys.dtype == torch.int32
    assert_block_close(result, reference.by_key(joined(blocks), [1], op))


@pytest.mark.parametrize(
    ("dtype", "op"),
    [(dtype, op) for dtype in (torch.float32, torch.bfloat16) for op in OPS]
    + [(dtype, op) for dtype in (torch.int32, torch.int64) for op in ("sum", "min", "max")],
    ids=str,
)
def test_types(dtype, op, ranks):
    ranks.run(compare_in_type, dtype, op)


def refuse_positions():
    with raises(ValueError, "op", "row numbers", "'argmax'"):
        by_key(torch.ones(1), torch.zeros(1, dtype=torch.int64), 0, "argmax")


def test_positions_are_refused(ranks):
    ranks.run(refuse_positions)


def one_group(numbers, op, dtype):
    own = numbers[dist.get_rank() :: dist.get_world_size()]
    x = torch.tensor(own, dtype=dtype, requires_grad=True)
    out = by_key(x, torch.zeros(len(own), dtype=torch.int64), 0, op)[0]
    return out.item(), (torch.autograd.grad(out, x)[0] / dist.get_world_size()).tolist()


@pytest.mark.parametrize(
    ("numbers", "op", "dtype", "expected", "gradient"),
    [
        ([0.1] * 7, "std", torch.float64, 0, [0] * 7),
        ([1e9, 1e9 + 64, 1e9 + 128], "var", torch.float32, 2730.6667, [-128 / 3, 0, 128 / 3]),
        ([1e15, 1e15 + 1, 1e15 + 0.125], "var", torch.float64, 0.19791667, [-0.25, 5 / 12, -1 / 6]),
        ([-1e30, 1e30], "std", torch.float32, 1e30, [-0.5, 0.5]),
        ([3, 3, 3, 1, 0], "max", torch.float32, 3, [1 / 3, 1 / 3, 1 / 3, 0, 0]),
        ([2, 0, 4], "prod", torch.float32, 0, [0, 8, 0]),
        ([-torch.inf, 5, -torch.inf], "logsumexp", torch.float32, 5, [0, 1, 0]),
        ([1, torch.nan, 2], "max", torch.float32, torch.nan, [0, 1, 0]),
        ([torch.inf, 1, torch.inf], "max", torch.float32, torch.inf, [0.5, 0, 0.5]),
    ],
    ids=str,
)
def test_hard_cases(numbers, op, dtype, expected, gradient, ranks):
    for rank, (result, own) in enumerate(ranks.run(one_group, numbers, op, dtype)):
        assert result == pytest.approx(expected, rel=1e-6, abs=0, nan_ok=True)
        assert own == pytest.approx(gradient[rank :: ranks.size], rel=1e-6, abs=1e-12)


def train_on_forces():
    size, rank = dist.get_world_size(), dist.get_rank()
    network = torch.nn.Sequential(
        torch.nn.Linear(3, 4), torch.nn.Tanh(), torch.nn.Linear(4, 1)
    ).double()
    positions, systems = torch.randn(size, 6, 3, dtype=torch.float64), torch.randint(3, (size, 6))

    def loss(model, reduce, x, keys, ranks):
        energies = reduce(model(x.requires_grad_()), keys, 0)[0].square().sum()
        forces = torch.autograd.grad(energies, x, create_graph=True)[0] / ranks
        return energies + forces.square().mean()

    alone = loss(network, keyreduce.by_key, positions.flatten(0, 1).clone(), systems.flatten(), 1)
    expected = torch.autograd.grad(alone, list(network.parameters()))
    model = torch.nn.parallel.DistributedDataParallel(network)
    loss(model, by_key, positions[rank].clone(), systems[rank], size).backward()
    assert_all_close([parameter.grad for parameter in network.parameters()], expected)


def test_distributed_data_parallel_gives_the_gradient_of_one_process(ranks):
    ranks.run(train_on_forces)


def in_a_subgroup():
    rank, members = dist.get_rank(), list(range(1, dist.get_world_size()))
    group = dist.new_group(members)
    return by_key(torch.tensor([10.0**rank]), torch.tensor([0]), 0, group=group)[0].item()


def test_a_subgroup(ranks):
    (_, error), *members = ranks.outcomes(in_a_subgroup)
    assert "group must hold the calling rank 0" in str(error)
    assert members == [({2: 10, 3: 110}[ranks.size], None)] * (ranks.size - 1)


def bytes_sent(rows_per_group, op):
    keys = torch.arange(100).repeat(rows_per_group)
    with mock.patch.object(dist, "all_to_all_single", wraps=dist.all_to_all_single) as exchange:
        by_key(torch.rand(len(keys), 64), keys, 0, op)
    others = dist.get_world_size() - 1
    return sum(call.args[1].nbytes for call in exchange.call_args_list) // (others + 1)


@pytest.mark.parametrize(("op", "expected"), [("mean", 27_200), ("max", 52_800), ("std", 155_200)])
def test_traffic_does_not_grow_with_the_rows(op, expected, ranks):
    for rows_per_group in (10, 100, 1000):
        assert ranks.run(bytes_sent, rows_per_group, op) == [expected] * ranks.size


def with_a_fault(fault):
    arguments = {"values": torch.ones(2, 3), "keys": torch.tensor([[0, 1], [1, 1]]), "columns": 0}
    arguments |= {"gradients": [torch.ones(1, 3)], "gradient_keys": [torch.tensor([1])]}
    by_key(**arguments | (FAULTS[fault][0] if dist.get_rank() == 1 else {}))


FAULTS = {
    "keys": ({"keys": torch.ones(2)}, TypeError, "on rank 1, keys", "float32"),
    "no_tensor": ({"values": [1.0]}, TypeError, "on rank 1, values", "got list"),
    "rows": ({"values": torch.ones(3, 3)}, ValueError, "on rank 1, values", "got 3"),
    "row_index": (
        {"gradient_keys": [torch.tensor([2])]},
        IndexError,
        "on rank 1, gradient_keys[0]",
    ),
    "mixed": ({"values": torch.ones(2, 3).half()}, TypeError, "on rank 1, gradients[0]"),
    "typo": ({"op": "avg"}, ValueError, "on rank 1, op", "'mean'"),
    "op": ({"op": "max"}, ValueError, "agree on op, got sum on rank 0 and max on rank 1"),
    "columns": ({"columns": -1}, ValueError, "agree on columns, got [0] on rank 0 and [1]"),
    "type": (
        {"values": torch.ones(2, 3).double(), "gradients": [torch.ones(1, 3).double()]},
        ValueError,
        "type",
    ),
    "shape": ({"gradients": [torch.ones(1, 2, 3)]}, ValueError, "shapes"),
    "no_blocks": ({"gradients": None, "gradient_keys": None}, ValueError, "shapes"),
    "grad": ({"values": torch.ones(2, 3, requires_grad=True)}, ValueError, "requires a gradient"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_on_one_rank_raises_on_all_and_leaves_the_group_usable(fault, ranks):
    _, kind, *fragments = FAULTS[fault]
    for _, error in ranks.outcomes(with_a_fault, fault):
        with raises(kind, "keyreduce.distributed.by_key: ", *fragments):
            raise error
    assert ranks.run(one_group, [1, 2, 4], "sum", torch.float32)[0][0] == 7


def dying(when):
    def exchange(*arguments):
        calls.append(arguments)
        if dist.get_rank() == 1 and len(calls) == when:
            os._exit(1)
        return real(*arguments)

    calls, real = [], dist.all_to_all_single
    if dist.get_rank() == 1 and when == 0:
        os._exit(1)
    with mock.patch.object(dist, "all_to_all_single", exchange):
        one_group([1, 2, 4], "sum", torch.float32)


@pytest.mark.parametrize(
    ("size", "when"),
    [(2, 0), *(pytest.param(*case, marks=pytest.mark.slow) for case in [(3, 2), (2, 3)])],
)
def test_the_others_raise_when_a_rank_dies(size, when, tmp_path):
    group = Ranks(size, tmp_path)
    try:
        errors = [error for _, error in group.outcomes(dying, when)]
    finally:
        group.close()
    assert isinstance(errors.pop(1), EOFError)
    assert [isinstance(error, RuntimeError) for error in errors] == [True] * (size - 1)


def test_without_a_process_group():
    with raises(RuntimeError, "init_process_group"):
        by_key(torch.ones(1), torch.tensor([0]), 0)


@pytest.mark.slow
def test_the_example_runs_under_torchrun():
    launch = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    printed = run(
        sys.executable,
        *launch,
        ROOT / "examples/distributed/species.py",
        env=TOOLS | {"GLOO_SOCKET_IFNAME": "lo"},
    )
    assert "species 1: mean -13.6, std 0.5" in printed
    assert "species 8: mean -2041.0, std 2.0" in printed
