"""Reads compiled CUDA kernels with cuobjdump, and fails on what would make them slow.

Usage: check_machine_code.py <library or object file>...

No kernel may use local memory, on any architecture. The code for sm_90 must also meet `RULES`.
cuobjdump and nvdisasm come from PATH, or from NVIDIA's Python packages of those names.
"""

import os
import re
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

ARCHITECTURE = "sm_90"


class Rule(NamedTuple):
    """What must hold for each kernel whose name matches `pattern`."""

    pattern: str
    # A multiprocessor runs 8 blocks with 64 registers, 6 with 80, 5 with 96, and 4 with 128.
    registers: int = 128
    # The loads that must be in flight together, which are those with no branch or store between.
    loads: int = 0
    # Whether only loads of 16 bytes count for that, and whether a store of 16 bytes must exist.
    wide_loads: bool = False
    wide_stores: bool = False
    # Whether the kernel must have no other stores.
    only_wide_stores: bool = False


_WIDE = "<(2|4|8), "
RULES = [
    Rule(""),
    # The copy that is the backward pass of every sum.
    Rule("Map<4, Load<", 64, 4, wide_loads=True, wide_stores=True, only_wide_stores=True),
    # Its narrower forms, except the one for rows with an odd number of bytes.
    Rule("Map<1, Load<unsigned (short|int|long)", 64, 4),
    Rule(f"Map{_WIDE}AnyMessage", 96, 1, wide_loads=True, wide_stores=True),
    # Keyed sums and extremes.
    Rule("Reduction<4, (Sum, Load<float, float|Max, LoadReversed<float)", 80),
    Rule(f"Reduction{_WIDE}(Sum|Max), Load", 96, 4, wide_loads=True, wide_stores=True),
    Rule("Reduction<1, (Sum|Max), Load", 64, 4),
    Rule("MergeLevel<CarryMerger", 64, 8),
    # The graph operators: four edges of one or two factors, and two vectors of a dot.
    Rule("Reduction<4, (Sum|Max), Scaled<Product<float, 1", 96),
    Rule(f"Reduction{_WIDE}.*Product<\\w+, 1", loads=4, wide_loads=True, wide_stores=True),
    Rule(f"Reduction{_WIDE}.*Product<\\w+, 2", loads=8, wide_loads=True, wide_stores=True),
    Rule("Reduction<1, .*Product<", 96, 4),
    Rule(f"RowSums{_WIDE}Product<", 96, 4, wide_loads=True),
    # Folds, and the equivariant operators.
    Rule("Folding<", 96, 4),
    Rule("MergeLevel<StateMerger", 96, 4),
    Rule("NodeSums<", loads=8),
    Rule("EdgeDots<", loads=4),
    Rule("TermByTerm<float", 64),
    Rule("WithMonomials<", 80),
]


class Kernel(NamedTuple):
    """One compiled kernel. `instructions` are its opcodes, and exist only for `ARCHITECTURE`."""

    name: str
    architecture: str
    registers: int
    local_bytes: int
    instructions: list[str]


def _output_of(*command: str, given: str | None = None) -> str:
    packaged = Path(sysconfig.get_path("purelib")).glob("nvidia/*/bin")
    path = os.pathsep.join([*map(str, packaged), os.environ["PATH"]])
    return subprocess.check_output(command, input=given, text=True, env=os.environ | {"PATH": path})


def kernels_in(file: str) -> Iterator[Kernel]:
    """Give each kernel of a file, for each architecture."""
    listing = _output_of("cuobjdump", "--dump-sass", "--gpu-architecture", ARCHITECTURE, file)
    opcodes = {
        body.split()[0]: re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([A-Z][\w.]*)", body)
        for body in listing.split("Function : ")[1:]
    }
    for part in _output_of("cuobjdump", "--dump-resource-usage", file).split("arch = ")[1:]:
        architecture = part.split()[0]
        found = re.findall(r"Function (\S+):\s+REG:(\d+) STACK:(\d+) \S+ LOCAL:(\d+)", part)
        names = _output_of("c++filt", given="\n".join(one[0] for one in found)).splitlines()
        for name, (symbol, registers, stack, local) in zip(names, found, strict=True):
            bare = re.sub(r"(\w+|\(anonymous namespace\))::", "", name)
            yield Kernel(
                bare.removeprefix("void ").partition(">(")[0],
                architecture,
                int(registers),
                int(stack) + int(local),
                opcodes[symbol] if architecture == ARCHITECTURE else [],
            )


def _is_wide(opcode: str) -> bool:
    return ".128" in opcode


def loads_in_flight(kernel: Kernel, only_wide: bool) -> int:
    """Give the most loads from global memory that have no branch or store between them."""
    runs = groupby(kernel.instructions, lambda one: one.startswith(("BRA", "CALL", "STG")))
    return max(
        sum(one.startswith("LDG") and (_is_wide(one) or not only_wide) for one in run)
        for _, run in runs
    )


def breaches(kernel: Kernel, rule: Rule) -> Iterator[str]:
    """Give each way in which a kernel breaks a rule."""
    if kernel.registers > rule.registers:
        yield f"has {kernel.registers} registers, and a budget of {rule.registers}"
    if (loads := loads_in_flight(kernel, rule.wide_loads)) < rule.loads:
        kind = "16-byte loads" if rule.wide_loads else "loads"
        yield f"has {loads} {kind} in flight, and needs {rule.loads}"
    stores = [_is_wide(one) for one in kernel.instructions if one.startswith("STG")]
    if rule.wide_stores and not any(stores):
        yield "has no 16-byte store"
    elif rule.only_wide_stores and not all(stores):
        yield "has stores of less than 16 bytes"


def faults_of(kernels: list[Kernel]) -> Iterator[str]:
    """Give a line for each fault."""
    for kernel in kernels:
        if kernel.local_bytes:
            yield f"{kernel.name} spills {kernel.local_bytes} bytes on {kernel.architecture}"
    for rule in RULES:
        matches = [
            one
            for one in kernels
            if one.architecture == ARCHITECTURE and re.search(rule.pattern, one.name)
        ]
        if not matches:
            yield f"no kernel for {ARCHITECTURE} matches the rule '{rule.pattern}'"
        for kernel in matches:
            yield from (f"{kernel.name} {breach}" for breach in breaches(kernel, rule))


if __name__ == "__main__":
    every_kernel = [kernel for file in sys.argv[1:] for kernel in kernels_in(file)]
    faults = list(faults_of(every_kernel))
    print(*faults, f"machine code: {len(faults)} faults in {len(every_kernel)} kernels", sep="\n")
    sys.exit(bool(faults))
