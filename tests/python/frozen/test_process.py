"""How the runtime behaves in a process of its own: what it loads, its memory, signals and forks."""

import json
import sys
import textwrap

import pytest
from support.frozen import STORED
from support.processes import run_python

pytestmark = [
    pytest.mark.no_kernels,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]
START = f"""
import os, resource, signal, sys, threading, time
import numpy as np
from keyreduce_runtime import Potential
potential = Potential.load({str(STORED)!r}, threads=2)
def grid(side, spacing=1.9):
    positions = np.indices([side] * 3).reshape(3, -1).T * spacing
    positions += np.sin(positions[:, ::-1]) / 9
    return np.full(side**3, 8), positions, [side * spacing] * 3, True
def pages(field):
    return int(open("/proc/self/statm").read().split()[field]) * resource.getpagesize()
"""


def run(source, **environment):
    return run_python(START + textwrap.dedent(source), **environment).strip()


def test_it_loads_neither_torch_nor_ase():
    source = """
        potential.compute(*grid(2))
        maps = open("/proc/self/maps").read()
        print([name for name in ("torch", "ase", "keyreduce", "vesin") if name in sys.modules])
        print([name for name in ("libtorch", "libc10", "libkeyreduce_runtime") if name in maps])
    """
    assert run(source).splitlines() == ["[]", "['libkeyreduce_runtime']"]


def test_ctrl_c_stops_a_call_during_which_other_threads_run():
    source = """
        structure, calls = grid(36, 1.2), []
        def handler(*_):
            # Python runs a handler once, however many signals came during a call that never polls.
            calls.append(None)
            if len(calls) == 3:
                raise KeyboardInterrupt
        def press():
            while len(calls) < 3:
                time.sleep(0.02)
                os.kill(os.getpid(), signal.SIGINT)
        signal.signal(signal.SIGINT, handler)
        threading.Timer(0.05, press).start()
        try:
            potential.compute(*structure)
            print("finished")
            calls += [None] * 3
        except KeyboardInterrupt:
            print("stopped", np.isfinite(potential.compute(*grid(2)).energy))
    """
    assert run(source) == "stopped True"


def test_a_system_beyond_the_memory_is_refused():
    source = """
        structures = grid(45), grid(100)
        before = potential.compute(*grid(4)).energy
        resource.setrlimit(resource.RLIMIT_AS, (pages(0) + 500_000_000, resource.RLIM_INFINITY))
        for structure in structures:
            try:
                potential.compute(*structure)
            except ValueError as error:
                print(error)
        print(potential.compute(*grid(4)).energy == before)
    """
    features, neighbours, still_works = run(source).splitlines()
    assert "a system of 91125 atoms must fit in" in features
    assert "the neighbour list of 1000000 atoms in this cell must fit in" in neighbours
    assert still_works == "True"


def test_the_memory_does_not_grow_over_300_steps_and_240_cells():
    source = """
        random, (numbers, positions, cell, _) = np.random.default_rng(0), grid(5)
        def run(steps, cells):
            for _ in range(steps):
                potential.compute(numbers, positions + random.normal(0, 0.1, (125, 3)), cell, True)
            for _ in range(cells):
                potential.compute(*grid(random.integers(1, 6), random.uniform(1.8, 3)))
            potential.compute(*grid(5))
            return pages(1)
        print([run(20, 40), run(300, 240)])
    """
    early, late = json.loads(run(source))
    assert late - early < 3_000_000


def test_the_child_of_a_fork_can_compute():
    source = """
        import multiprocessing
        expected = potential.compute(*grid(5)).energy
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(potential.compute, grid(5)).get(60).energy == expected)
    """
    assert run(source) == "True"
