"""Runs a comparison, and prints it beside its targets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from harness.measure import Contenders, Reducer, fastest, peak_bytes

OURS = "keyreduce"


class Target(NamedTuple):
    """A bound on keyreduce's performance beside one peer.

    `at_most` bounds our time / the peer's time, and `at_least` bounds the peer's time / our time.
    """

    peer: str
    at_most: float | None = None
    at_least: float | None = None


def check_answers(
    title: str, contenders: Mapping[str, Sequence[Reducer]], relative_to_largest: bool = False
) -> None:
    """Exit unless every contender gives keyreduce's results.

    `relative_to_largest` suits sums whose terms cancel, so that small results have large errors.
    """
    expected = contenders[OURS][0]()
    for name, calls in contenders.items():
        for call in calls if name != OURS else []:
            for got, want in zip(call(), expected, strict=True):
                # The peers add float32 one row at a time, and drift in long groups.
                tolerance = 2e-3 if want.is_floating_point() else 0
                margin = 3e-4 * float(want.abs().max()) if relative_to_largest else tolerance / 100
                if not torch.allclose(got.to(want.dtype), want, rtol=tolerance, atol=margin):
                    raise SystemExit(f"{title}: {name} and {OURS} give different answers")


def verdict(met: bool) -> str:
    """Name the outcome of a target."""
    return "met" if met else "MISSED"


def compare(
    title: str,
    contenders: Mapping[str, Sequence[Reducer]],
    targets: Sequence[Target],
    seconds: float,
    references: Contenders | None = None,
    memory: bool = False,
    relative_to_largest: bool = False,
) -> dict[str, float]:
    """Check that the contenders agree, time them, and print and return the times in ms.

    The `references` are timed in the same rounds, but their results are not checked. With `memory`,
    each line also shows the peak memory of a call.
    """
    check_answers(title, contenders, relative_to_largest)
    everyone = {**contenders, **(references or {})}
    best = fastest({name: calls for name, calls in everyone.items() if calls}, seconds)
    times = {name: time for name, (time, _) in best.items()}
    ours = times[OURS]

    def figures(name: str) -> str:
        peak = f"{peak_bytes(best[name][1]) / 1e6:9.1f} MB" if memory else ""
        return f"  {name:<14}{times[name]:10.3f} ms{peak}"

    print(f"{title}\n{figures(OURS)}")
    by_peer = {target.peer: target for target in targets}
    for name, time in times.items():
        if name == OURS:
            continue
        target = by_peer.get(name, Target(name))
        if name in (references or {}) and target.at_least is None:
            ratio = f"we take {ours / time:.2f}x its time"
        else:
            ratio = f"we are {time / ours:.2f}x as fast"
        if target.at_most is not None:
            ratio += f"; target <= {target.at_most}x: {verdict(ours / time <= target.at_most)}"
        if target.at_least is not None:
            ratio += f"; target >= {target.at_least}x: {verdict(time / ours >= target.at_least)}"
        print(f"{figures(name)}   {ratio}", flush=True)
    return times
