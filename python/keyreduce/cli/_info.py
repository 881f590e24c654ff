"""`keyreduce info`: describes a frozen potential, or this installation."""

import argparse
import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
from keyreduce_runtime import Potential

from .._build_info import build_info

_PACKAGES = ("sevenn", "nequip", "mace-torch", "e3nn", "ase")


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "info",
        help="describe a frozen potential, or this installation",
        description="Check and describe a frozen potential. The file holds no code, so opening it "
        "runs nothing. Without a file, describe this installation, as for a bug report.",
    )
    parser.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help="a file that `keyreduce freeze` wrote"
    )
    parser.set_defaults(run=_run)


def _symbols(numbers: tuple[int, ...]) -> str:
    try:
        from ase.data import chemical_symbols
    except ImportError:
        return " ".join(map(str, numbers))
    return " ".join(chemical_symbols[number] for number in numbers)


def _describe_file(path: Path) -> dict[str, str]:
    try:
        potential = Potential.load(path)
    except ValueError as error:
        cause = str(error).removeprefix("keyreduce.Potential.load: ")
        advice = "" if path.suffix == ".safetensors" else ". `keyreduce freeze` converts a model"
        raise ValueError(cause + advice) from None
    return {
        "model": potential.origin,
        "elements": _symbols(potential.elements),
        "cutoff": f"{potential.cutoff:g}",
        "dtype": str(potential.dtype),
        "size": f"{path.stat().st_size / 1e6:.2f} MB",
    }


def _describe_build() -> dict[str, str]:
    build = build_info()
    architectures = " ".join(build.cuda_architectures)
    cuda = f"compiled for {architectures}, with {torch.cuda.device_count()} devices here"
    rows = {
        "keyreduce": build.version,
        "torch": f"{torch.__version__} (keyreduce was built against {build.torch_version})",
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "instruction set": build.cpu_instruction_set,
        "threads": str(build.threads),
        "CUDA": cuda if architectures else "not in this build",
    }
    for name in _PACKAGES:
        found = next(iter(metadata.distributions(name=name)), None)
        rows[name] = found.version if found else "not installed"
    return rows


def _run(arguments: argparse.Namespace) -> None:
    rows = _describe_file(arguments.file) if arguments.file else _describe_build()
    width = max(map(len, rows))
    for name, value in rows.items():
        print(f"{name:<{width}}  {value}")
