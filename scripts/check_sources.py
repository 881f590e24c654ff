"""Runs a check on each translation unit of a CMake build folder, with one process per core.

Usage: check_sources.py {tidy,tidy-narrower,macos} <build folder>

The CPU kernels are compiled once per instruction set. `tidy` checks them with the widest, and
`tidy-narrower` with the others.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
ISA = "-DKEYREDUCE_ISA="


class Unit(NamedTuple):
    """A source file, and the compiler's options for it."""

    source: Path
    options: list[str]

    @property
    def isa(self) -> str | None:
        """The instruction set that a file of kernels is compiled for."""
        return next((one.removeprefix(ISA) for one in self.options if one.startswith(ISA)), None)

    def name_for(self, isa: str) -> str:
        """Give the path that this file has, or would have, when it is compiled for `isa`."""
        # CMake writes a unity file into the folder of its target, which is named after the set.
        return str(self.source).replace(f"_{self.isa}.dir", f"_{isa}.dir")


def distinct_units(build: Path) -> list[Unit]:
    """Give each file once for each instruction set, with the files that take longest first."""
    units: dict[tuple[Path, str | None], Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        # CMake ends each command with `-o <object> -c <source>`.
        unit = Unit(Path(entry["file"]), shlex.split(entry["command"])[1:-4])
        # The tests compile some files again, after the library, with a sanitizer.
        units.setdefault((unit.source, unit.isa), unit)
    longest = "unity_", "kernels"
    return sorted(units.values(), key=lambda unit: not unit.source.name.startswith(longest))


def tidy_commands(units: list[Unit], narrower: bool = False) -> list[list[str]]:
    """Give the commands that run clang-tidy, on the narrower instruction sets or on the rest."""
    widest = {str(unit.source) for unit in units if unit.isa == "avx512"}

    def is_narrower(unit: Unit) -> bool:
        return unit.isa in ("baseline", "avx2") and unit.name_for("avx512") in widest

    units = [unit for unit in units if is_narrower(unit) == narrower]
    tidy = "clang-tidy", f"--config-file={ROOT / '.clang-tidy'}", "--quiet"
    commands = []
    for source, options in units:
        checked = source
        if source.name.startswith("unity_"):
            # Clang's analyser looks into included sources only from a file with this in its name.
            checked = source.with_stem(f"{source.stem}_UnifiedSource")
            shutil.copy(source, checked)
        commands.append([*tidy, str(checked), "--", *options])
    return commands


def macos_commands(units: list[Unit]) -> list[list[str]]:
    """Give the commands that compile for macOS on Arm, without optimising or linking.

    Zig brings Clang, libc++ and the C headers of macOS. libc++ on Linux would not do: only on macOS
    is `int64_t` a `long long`, and so another type than `ptrdiff_t`.
    """
    zig = sys.executable, "-m", "ziglang", "c++", "-target", "aarch64-macos"
    quickly = "-O0", "-g0", "-fno-sanitize=undefined"
    return [
        [*zig, *options, *quickly, "-c", str(source), "-o", os.devnull]
        for source, options in units
        if "-mavx2" not in options
    ]


def passes(command: list[str]) -> bool:
    """Run a command, and print its output if it fails."""
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(f"FAILED: {shlex.join(command)}\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode == 0


if __name__ == "__main__":
    check, build = sys.argv[1:]
    units = distinct_units(Path(build))
    commands = {
        "tidy": lambda: tidy_commands(units),
        "tidy-narrower": lambda: tidy_commands(units, narrower=True),
        "macos": lambda: macos_commands(units),
    }[check]()
    if check == "macos":
        # Zig leaves an object file in the current folder, despite `-o`.
        os.chdir(build)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, commands))
    print(f"{check}: {sum(results)} of {len(results)} translation units pass")
    # A processor other than x86 has no narrower instruction sets.
    sys.exit(not ((results or check == "tidy-narrower") and all(results)))
