"""Builds the C++ examples as a user would, against an installed keyreduce."""

import os
import subprocess
import sys
from pathlib import Path

import keyreduce

ROOT = Path(__file__).parents[2]
TOOLS = os.environ | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
}


def run(*command, succeeds=True, **options):
    """Give all that the command printed."""
    options = {"env": TOOLS, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
    process = subprocess.run(list(map(str, command)), text=True, check=False, **options)
    assert process.returncode in ([0] if succeeds else [1, 2]), process.stdout
    return process.stdout


def configure(example, folder, *prefixes, succeeds=True):
    return run(
        "cmake",
        *("-S", ROOT / "examples" / example, "-B", folder, "-G", "Ninja"),
        f"-DCMAKE_PREFIX_PATH={';'.join(map(str, prefixes))}",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed",
        succeeds=succeeds,
    )


def build(example, folder, *prefixes):
    configure(example, folder, *prefixes, keyreduce.cmake_prefix_path)
    run("cmake", "--build", folder)
    return folder
