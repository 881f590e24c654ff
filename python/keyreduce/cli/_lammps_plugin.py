"""`keyreduce lammps-plugin`: compiles the pair style against the headers of the user's LAMMPS."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).resolve().parents[1]
_SOURCE = _PACKAGE / "share/lammps/pair_keyreduce.cpp"
_RUNTIME = _PACKAGE / "lib/libkeyreduce_runtime.so"


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "lammps-plugin",
        help="build pair_style keyreduce for an installed LAMMPS",
        description="Build the plugin with pair_style keyreduce, which runs frozen potentials. "
        "This needs a C++20 compiler, which the variable CXX may name. It needs no MPI library.",
    )
    parser.add_argument(
        "--headers",
        required=True,
        type=Path,
        metavar="FOLDER",
        help="the headers of your version of LAMMPS: the src of its source, or its include/lammps",
    )
    parser.add_argument(
        "--output",
        type=Path,
        default="keyreduce_lammps.so",
        metavar="FILE",
        help="the plugin to write (default: %(default)s)",
    )
    parser.set_defaults(run=_run)


def _find_headers(folder: Path) -> Path:
    """Return the folder that holds pair.h. The user may have named one just above it."""
    for below in (".", "src", "lammps", "include/lammps"):
        if (folder / below / "pair.h").is_file():
            return (folder / below).resolve()
    if not folder.is_dir():
        raise ValueError(f"there is no folder {folder}")
    raise ValueError(
        f"{folder} lacks pair.h. Some installations of LAMMPS, such as conda's, have no C++ "
        "headers. Unpack the source of the version that `lmp -help` names, and pass its src"
    )


def _check_output(output: Path) -> None:
    """Refuse to replace anything but an earlier plugin."""
    if not output.exists():
        return
    if not output.is_file():
        raise ValueError(f"--output must name a file, and {output} is a folder or a device")
    with output.open("rb") as file:
        if file.read(4) not in (b"", b"\x7fELF"):
            raise ValueError(f"{output} exists, and is no plugin. Give --output another name")


def _compile(headers: Path, output: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if shutil.which(compiler[0]) is None:
        raise ValueError(f"there is no compiler {compiler[0]}. Set CXX to one for C++20")
    options: list[str | Path] = ["-std=c++20", "-O3", "-shared", "-fPIC"]
    # LAMMPS shares the symbols of all its plugins, so ours stay private.
    options += ["-fvisibility=hidden", "-fvisibility-inlines-hidden"]
    options += ["-I", _SOURCE.parent, "-I", _PACKAGE / "include", "-isystem", headers]
    libraries: list[str | Path] = [_RUNTIME, "-ldl", "-Xlinker", "-rpath", "-Xlinker"]
    # OpenMP's threads outlive `plugin unload` and `clear`, so their code must stay loaded.
    libraries += [_RUNTIME.parent, "-Wl,-z,nodelete"]
    # A failed build leaves an earlier plugin as it was, and a running LAMMPS keeps its own.
    with tempfile.TemporaryDirectory(dir=output.parent) as folder:
        built = Path(folder, output.name)
        if subprocess.call([*compiler, *options, _SOURCE, *libraries, "-o", built]) != 0:
            raise ValueError(
                f"{compiler[0]} could not build the plugin. It needs a compiler for C++20, such as "
                "GCC 12, and the headers of LAMMPS 29 Aug 2024 or newer. If one of those is "
                "missing, pass the src of its source"
            )
        built.replace(output)


def _quoted(word: str) -> str:
    """Return one argument of a LAMMPS command. Quotes protect spaces, `#` and `$`."""
    if re.fullmatch(r"[\w./+-]+", word):
        return word
    quote = next((one for one in "\"'" if one not in word), '"""')
    return quote + word + quote


def _run(arguments: argparse.Namespace) -> None:
    headers, output = _find_headers(arguments.headers), arguments.output.absolute()
    if not _RUNTIME.exists():
        raise ImportError(f"keyreduce was built without its evaluator, {_RUNTIME}")
    _check_output(output)
    output.parent.mkdir(parents=True, exist_ok=True)
    _compile(headers, output)
    print("# The plugin is built. Use these lines, with your file and the element of each type.")
    print(f"plugin load {_quoted(str(output))}")
    print("pair_style  keyreduce")
    print("pair_coeff  * * potential.safetensors ELEMENT_OF_TYPE_1 ELEMENT_OF_TYPE_2")
