"""The keyed reductions on a GPU, beside torch and the device's copy bandwidth."""

from dataclasses import replace
from functools import partial

import keyreduce
import torch
from harness.measure import race
from harness.report import OURS, Target, compare, verdict

from keyed import contenders as who
from keyed import workloads
from keyed.workloads import Workload


def _bytes(tensors: list[torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def _bandwidth(title: str, load: Workload, seconds: float) -> None:
    """Print each pass's input and output bytes per second, as a share of `copy_`'s bandwidth."""
    (forward,) = who.ours(load)
    compare(f"{title}, forward", {OURS: [forward], "torch": who.by_hand(load)}, [], seconds)
    plan = keyreduce.Plan(load.keys, 0, load.gradient_keys)
    leaves = load.requiring_grad()
    values, gradients = plan.reduce(leaves.values, "sum", leaves.gradients)
    outputs = [values, *gradients]
    upstream = [torch.ones_like(output) for output in outputs]
    source = max(load.data, key=lambda tensor: tensor.nbytes)
    target = torch.empty_like(source)
    times = race(
        {
            "copy": [lambda: target.copy_(source)],
            "forward": [forward],
            "forward with a plan": [lambda: plan.reduce(load.values, "sum", load.gradients)],
            "backward": [
                lambda: torch.autograd.grad(outputs, leaves.data, upstream, retain_graph=True)
            ],
        },
        seconds,
    )
    copy = 2 * source.nbytes / times.pop("copy")
    print(f"{title}, bandwidth; copy_ moves {copy / 1e6:.0f} GB/s")
    for name, time in times.items():
        share = (_bytes(load.data) + _bytes(outputs)) / time / copy
        print(f"  {name:<20}{time:8.3f} ms   {share:.0%}; target >= 80%: {verdict(share >= 0.8)}")


def wide(device: torch.device, scale: float, seconds: float) -> None:
    """Time wide rows in four groups."""
    with device:
        load = workloads.wide(scale)
    _bandwidth("wide", load, seconds)


def soap(device: torch.device, scale: float, seconds: float) -> None:
    """Time descriptors with their position and cell gradients."""
    with device:
        load = workloads.soap(scale)
    _bandwidth("soap", load, seconds)


def messages(device: torch.device, scale: float, seconds: float) -> None:
    """Time unsorted messages, grouping included."""
    with device:
        load = workloads.messages(scale)
    contenders = {OURS: who.ours(load), "torch": who.by_hand(load)}
    compare("messages, forward", contenders, [Target("torch", at_least=2)], seconds)
    contenders = {
        OURS: who.with_backward(who.ours, load),
        "torch": who.with_backward(who.by_hand, load),
    }
    compare("messages, with backward", contenders, [Target("torch", at_least=2)], seconds)


def by_index(device: torch.device, scale: float, seconds: float) -> None:
    """Compare `by_index` with a bare `index_add_`, both with atomics and in deterministic mode."""
    shapes = {"wide": workloads.wide, "messages": workloads.messages, "narrow": workloads.energies}
    for name, make in shapes.items():
        with device:
            load = make(scale)
            shuffled = load.keys[torch.randperm(len(load.keys)), :1]
        for keys, is_sorted in ((shuffled.sort(0).values, True), (shuffled, False)):
            case = replace(load, keys=keys, is_sorted=is_sorted)
            contenders = {
                OURS: who.by_index(case),
                "index_add_": who.index_add(case),
                "deterministic": who.index_add(case, deterministic=True),
            }
            title = f"by_index, {name}, {'sorted' if is_sorted else 'unsorted'}"
            compare(title, contenders, [Target("deterministic", at_least=1)], seconds)


def long_group(device: torch.device, scale: float, seconds: float) -> None:
    """Compare the sum of one long group with `sum(0)`. Most of the work is merging its pieces."""

    def run(rows: int, width: int) -> None:
        values = torch.rand(rows, width, device=device)
        offsets = torch.tensor([0, rows], device=device)
        contenders = {
            OURS: [lambda: [keyreduce.by_offsets(values, offsets)]],
            "sum(0)": [lambda: [values.sum(0, keepdim=True)]],
        }
        compare(f"one long group, {rows:,} x {width}", contenders, [], seconds)

    for width in (1, 64):
        run(round(64_000_000 * scale) // width, width)


def scatter(device: torch.device, scale: float, seconds: float) -> None:
    """Compare `keyreduce.scatter` on unsorted messages with `scatter_reduce`."""
    with device:
        load = workloads.messages(scale)
    index, groups = load.keys[:, 0], len(load.keys) // 50

    def ours(values: torch.Tensor, op: str) -> list[torch.Tensor]:
        return [keyreduce.scatter.scatter(values, index, 0, dim_size=groups, reduce=op)]

    def theirs(values: torch.Tensor, op: str) -> list[torch.Tensor]:
        out, expanded = values.new_zeros(groups, values.shape[1]), index[:, None].expand_as(values)
        return [out.scatter_reduce_(0, expanded, values, op, include_self=False)]

    for width in (1, 64):
        values = load.values[:, :width].contiguous()
        for op, in_torch in (("sum", "sum"), ("mean", "mean"), ("max", "amax")):
            contenders = {
                OURS: [partial(ours, values, op)],
                "scatter_reduce": [partial(theirs, values, in_torch)],
            }
            compare(f"scatter: {op}, width {width}", contenders, [], seconds)


def folds(device: torch.device, scale: float, seconds: float) -> None:
    """Compare the reductions that keep several accumulators with the sum, all with a plan."""
    with device:
        load = workloads.messages(scale)
    plan = keyreduce.Plan(load.keys, 0)
    lists = ["sum"], ["mean", "std", "min", "max"], ["logsumexp"], ["prod"], ["argmax"]
    calls = {" ".join(ops): [partial(plan.reduce_many, load.values, ops)] for ops in lists}
    times = race({**calls, "softmax": [partial(plan.softmax, load.values)]}, seconds)
    print("folds: messages with a plan")
    for name, time in times.items():
        print(f"  {name:<20}{time:8.3f} ms   {time / times['sum']:.2f}x the time of the sum")


SUITES = [wide, soap, messages, by_index, long_group, scatter, folds]
