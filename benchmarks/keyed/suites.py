"""The keyed reductions on the CPU, each beside its peers and the memory limit."""

from collections.abc import Callable

import torch
from harness.measure import Reducer, extra_bytes, race
from harness.report import OURS, Target, compare, verdict

from keyed import contenders as who
from keyed import metatensor_peer, workloads
from keyed.workloads import Workload


def _forward(title: str, load: Workload, targets: list[Target], seconds: float) -> None:
    contenders = {
        OURS: who.ours(load),
        "torch": who.by_hand(load),
        "torch_scatter": who.torch_scatter(load),
        "metatensor": metatensor_peer.sum_over_atoms(load) if load.gradients else [],
    }
    compare(f"{title}, forward", contenders, targets, seconds, {"limit": who.limit(load)})


def _backward(title: str, load: Workload, targets: list[Target], seconds: float) -> None:
    contenders = {
        OURS: who.with_backward(who.ours, load),
        "torch": who.with_backward(who.by_hand, load),
    }
    compare(f"{title}, with backward", contenders, targets, seconds)


def wide(scale: float, seconds: float) -> None:
    """Time wide rows in four groups."""
    load = workloads.wide(scale)
    _forward("wide", load, [Target("limit", at_most=1.2)], seconds)
    _backward("wide", load, [Target("torch", at_least=3)], seconds)


def energies(scale: float, seconds: float) -> None:
    """Time the sum of one energy per atom into one per system."""
    _forward("energies", workloads.energies(scale), [Target("torch", at_least=4)], seconds)


def soap(scale: float, seconds: float) -> None:
    """Time descriptors with their position and cell gradients."""
    load = workloads.soap(scale)
    _forward(
        "soap", load, [Target("limit", at_most=1.5), Target("metatensor", at_least=5)], seconds
    )
    _backward("soap", load, [Target("torch", at_least=3)], seconds)


def md_step(scale: float, seconds: float) -> None:
    """Time one small system, where the overhead of a call counts."""
    targets = [Target("torch", at_least=4), Target("metatensor", at_least=20)]
    _forward("md-step", workloads.md_step(scale), targets, seconds)


def messages(scale: float, seconds: float) -> None:
    """Time unsorted messages, with grouping and with a plan."""
    load = workloads.messages(scale)
    _forward("messages", load, [Target("torch", at_least=4)], seconds)
    contenders = {OURS: who.planned(load), "embedding_bag": who.embedding_bag(load)}
    compare("messages, with a plan", contenders, [Target("embedding_bag", at_least=1)], seconds)


def statistics(scale: float, seconds: float) -> None:
    """Compare mean, std and max with the sum."""
    load = workloads.soap(scale)
    times = race({op: who.ours(load, op) for op in ("sum", "mean", "std", "max")}, 2 * seconds)
    total = times.pop("sum")
    print(f"statistics: soap, forward\n  {'sum':<14}{total:10.3f} ms")
    for op, time in times.items():
        print(
            f"  {op:<14}{time:10.3f} ms   {time / total:.2f}x the sum; "
            f"target <= 1.5x: {verdict(time <= 1.5 * total)}",
            flush=True,
        )


def adapter(scale: float, seconds: float) -> None:
    """Compare `keyreduce.metatensor` with metatensor, and with `by_key` on bare tensors."""
    for title, make, ratio in (("soap", workloads.soap, 5), ("md-step", workloads.md_step, 20)):
        load = make(scale)
        contenders = {
            OURS: metatensor_peer.through_adapter(load),
            "metatensor": metatensor_peer.sum_over_atoms(load),
        }
        targets = [Target("metatensor", at_least=ratio)]
        compare(
            f"{title}, through the adapter",
            contenders,
            targets,
            seconds,
            {"by_key": who.ours(load)},
        )


def balance(scale: float, seconds: float) -> None:
    """Show that a second thread helps, whatever the sizes of the groups."""
    print("balance: ms with a plan on 1 and 2 threads; by_key and torch on 2")

    def on_one_thread(call: Reducer) -> Callable[[], None]:
        def run() -> None:
            threads = torch.get_num_threads()
            torch.set_num_threads(1)
            call()
            torch.set_num_threads(threads)

        return run

    for shape in ("huge", "tiny", "giant"):
        for width in (1, 3, 100, 7000):
            load = workloads.shaped(shape, width, round(32_000_000 * scale))
            plan = who.planned(load)
            one, two, whole, peer = race(
                {
                    "one": [on_one_thread(plan[0])],
                    "two": plan,
                    "whole": who.ours(load),
                    "torch": who.by_hand(load),
                },
                seconds / 10,
            ).values()
            print(
                f"  {shape:<6} width {width:<5}{one:7.1f}{two:7.1f}  ({one / two:.2f}x)"
                f"{whole:8.1f}{peer:8.1f}  ({peer / whole:.1f}x)",
                flush=True,
            )


def scaling(scale: float, seconds: float) -> None:
    """Time ten times the rows, and measure the memory beyond inputs and outputs."""
    print("scaling: ms at the usual size and at ten times the rows; extra memory at the latter")
    for make in (
        workloads.wide,
        workloads.energies,
        workloads.soap,
        workloads.md_step,
        workloads.messages,
    ):
        small, large = make(scale), make(10 * scale)
        usual, tenfold = race({"1": who.ours(small), "10": who.ours(large)}, seconds).values()
        extra = extra_bytes(who.ours(large)[0])
        print(
            f"  {make.__name__:<10}{usual:9.2f}{tenfold:9.2f}  {tenfold / usual:5.1f}x; "
            f"target <= 12x: {verdict(tenfold <= 12 * usual):<6}"
            f"{extra / 1e6:8.1f} MB, {extra / large.rows:.1f} bytes a row",
            flush=True,
        )
        del small, large


SUITES = [wide, energies, soap, md_step, messages, statistics, adapter, balance, scaling]
