"""Timing and memory measurement."""

import ctypes
import random
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import torch

Call = Callable[[], object]
# A contender may come in several variants, and is credited with its fastest.
Contenders = Mapping[str, Sequence[Call]]

MIN_ROUNDS = 7


def _now() -> float:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def _seconds(call: Call) -> float:
    start = _now()
    call()
    return _now() - start


def race(contenders: Contenders, seconds: float) -> dict[str, float]:
    """Give each contender's median time in ms, over rounds in which all take turns.

    The order is shuffled in every round, so that nobody always inherits a warm cache.
    """
    entries: list[tuple[str, Call, list[float]]] = [
        (name, call, []) for name, calls in contenders.items() for call in calls
    ]
    for _, call, _ in entries:
        call()
    shuffle = random.Random(0).shuffle
    deadline = time.perf_counter() + seconds
    while len(entries[0][2]) < MIN_ROUNDS or time.perf_counter() < deadline:
        shuffle(entries)
        for _, call, times in entries:
            times.append(_seconds(call))
    return {
        name: 1e3 * min(statistics.median(times) for who, _, times in entries if who == name)
        for name in contenders
    }


def _status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def extra_bytes(call: Callable[[], Sequence[torch.Tensor]]) -> int:
    """Give the peak resident memory of one call beyond its results. Needs Linux and glibc."""
    call()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_bytes("VmRSS")
    results = call()
    return max(0, _status_bytes("VmHWM") - before - sum(tensor.nbytes for tensor in results))
