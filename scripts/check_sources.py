"""Runs a check on each translation unit of a CMake build folder, with one process per core.

Usage: check_sources.py {tidy,macos} <build folder>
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
# The options that can change which code the compiler sees. A sanitizer or an optimisation level
# does not, so a file that is compiled again with one is checked only once.
CHANGES_THE_CODE = ("-D", "-U", "-I", "-m", "-std")


class Unit(NamedTuple):
    """A source file, and the compiler's options for it."""

    source: Path
    options: list[str]


def distinct_units(build: Path) -> list[Unit]:
    """Give each way in which a file is compiled, with the files that take longest first."""
    units: dict[tuple[Path, frozenset[str]], Unit] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        # CMake ends each command with `-o <object> -c <source>`.
        source, options = Path(entry["file"]), shlex.split(entry["command"])[1:-4]
        # CMake defines <target>_EXPORTS for a shared library, and no source reads it.
        relevant = frozenset(
            option
            for option in options
            if option.startswith(CHANGES_THE_CODE) and not option.endswith("_EXPORTS")
        )
        units.setdefault((source, relevant), Unit(source, options))
    longest = "unity_", "kernels"
    return sorted(units.values(), key=lambda unit: not unit.source.name.startswith(longest))


def tidy_commands(units: list[Unit]) -> list[list[str]]:
    """Give the commands that run clang-tidy."""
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
    commands_for = {"tidy": tidy_commands, "macos": macos_commands}[check]
    commands = commands_for(distinct_units(Path(build)))
    if check == "macos":
        # Zig leaves an object file in the current folder, despite `-o`.
        os.chdir(build)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, commands))
    print(f"{check}: {sum(results)} of {len(results)} translation units pass")
    sys.exit(not (results and all(results)))
