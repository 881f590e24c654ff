"""Timing and memory measurement."""

import ctypes
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import torch

Call = Callable[[], object]
# A reducer is a call whose results can be compared with those of another contender.
Reducer = Callable[[], list[torch.Tensor]]
# A contender may come in several variants, and is credited with its fastest.
Contenders = Mapping[str, Sequence[Call]]

MIN_ROUNDS = 7
# A variant stays in the race if its trial time is within this factor of its contender's best.
CLOSE = 1.3
# If one round takes more than LONG_ROUND seconds, LONG_ROUNDS rounds are enough.
LONG_ROUND, LONG_ROUNDS = 3, 3


@runtime_checkable
class Remote(Protocol):
    """A contender in another process, which measures itself."""

    def seconds(self) -> float:
        """Run once, and give the time in seconds."""

    def peak_bytes(self) -> int:
        """Run once, and give the peak resident memory in bytes."""


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(call: Call) -> float:
    """Time one call."""
    if isinstance(call, Remote):
        return call.seconds()
    start = _now()
    call()
    return _now() - start


def _trial(call: Call) -> float:
    times = [seconds_of(call)]
    while sum(times) < 0.5 and len(times) < MIN_ROUNDS:
        times.append(seconds_of(call))
    return min(times)


def fastest(contenders: Contenders, seconds: float) -> dict[str, tuple[float, Call]]:
    """Give each contender's median time in ms, and the variant that achieved that time.

    The contenders take turns. Their order is shuffled in every round, so that none always
    inherits a warm cache.
    """
    entries: list[tuple[str, Call, list[float]]] = []
    warm_up = 0.0
    for name, calls in contenders.items():
        trials = [_trial(call) for call in calls]
        # Clearly slower variants would only keep the caches warm for their sibling.
        kept = [
            (call, trial)
            for call, trial in zip(calls, trials, strict=True)
            if trial <= CLOSE * min(trials)
        ]
        entries += [(name, call, []) for call, _ in kept]
        warm_up += sum(trial for _, trial in kept)
    rounds = LONG_ROUNDS if warm_up > LONG_ROUND else MIN_ROUNDS
    shuffle = random.Random(0).shuffle
    deadline = time.perf_counter() + seconds
    while len(entries[0][2]) < rounds or time.perf_counter() < deadline:
        shuffle(entries)
        for _, call, times in entries:
            times.append(seconds_of(call))
    medians = [(name, (1e3 * statistics.median(times), call)) for name, call, times in entries]
    return {
        name: min((entry for who, entry in medians if who == name), key=lambda entry: entry[0])
        for name in contenders
    }


def race(contenders: Contenders, seconds: float) -> dict[str, float]:
    """Give each contender's median time in ms, measured by `fastest`."""
    return {name: time for name, (time, _) in fastest(contenders, seconds).items()}


def _status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def peak_bytes(call: Call) -> int:
    """Give the peak resident memory of one call, with its results. This needs Linux and glibc."""
    if isinstance(call, Remote):
        return call.peak_bytes()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    results = call()
    peak = _status_bytes("VmHWM")
    del results
    return peak - before


def extra_bytes(call: Callable[[], Sequence[torch.Tensor]]) -> int:
    """Give the peak resident memory of one call, less the size of its results."""
    results = sum(tensor.nbytes for tensor in call())
    return max(0, peak_bytes(call) - results)
