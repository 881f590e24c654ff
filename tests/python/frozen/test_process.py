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
import os, resource, sys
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
        from support.interrupts import is_stopped_by_ctrl_c
        structure = grid(36, 1.2)
        print(is_stopped_by_ctrl_c(lambda: potential.compute(*structure)))
        print(np.isfinite(potential.compute(*grid(2)).energy))
    """
    assert run(source).split() == ["True", "True"]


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


def test_a_child_can_load_the_runtime_after_its_parent_has_used_openmp():
    source = f"""
        import multiprocessing, numpy, torch
        torch.set_num_threads(2)
        torch.ones(10**6).exp()
        def energy():
            from keyreduce_runtime import Potential
            positions = numpy.indices([4] * 3).reshape(3, -1).T * 2.4
            return Potential.load({str(STORED)!r}, threads=2).compute([8] * 64, positions).energy
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.apply_async(energy).get(30) == energy())
    """
    assert run_python(source).strip() == "True"


def test_a_fork_while_another_thread_fits_a_table():
    source = f"""
        import signal, threading, time
        for delay in 0.0003, 0.001, 0.003:
            potential = Potential.load({str(STORED.with_stem("mace"))!r})
            structure = [1, 6, 8, 14], np.eye(4, 3) * 1.3
            threading.Thread(target=potential.compute, args=structure).start()
            time.sleep(delay)
            if (child := os.fork()) == 0:
                signal.alarm(10)
                potential.compute(*structure)
                os._exit(0)
            print(os.waitpid(child, 0)[1])
    """
    assert run(source).split() == ["0"] * 3


def test_python_can_end_while_a_daemon_thread_computes():
    source = """
        import threading, time
        class Slow:
            def __del__(self, sleep=time.sleep):
                sleep(0.3)
        # This keeps the interpreter busy with ending while the call would poll.
        sys.slow = Slow()
        threading.Thread(target=potential.compute, args=grid(36, 1.2), daemon=True).start()
        time.sleep(1)
        print("ended")
    """
    assert run(source) == "ended"
