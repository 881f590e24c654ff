"""Builds the C++ examples as a user would, against an installed keyreduce."""

import keyreduce

from support.paths import ROOT
from support.processes import run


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
