"""The command `keyreduce`.

Each subcommand is a module with a function `add_parser(subparsers)`, which sets the default `run`
of its parser. `run` takes the parsed arguments, and returns an exit status, or None for success.
The `ValueError`, `OSError` or `ImportError` that it raises is shown as one line.
"""

import argparse
import signal
import sys
from collections.abc import Sequence

from .. import __version__
from . import _freeze, _info, _lammps_plugin, _run

_SUBCOMMANDS = (_run, _freeze, _info, _lammps_plugin)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="keyreduce",
        description="Train, freeze and deploy the potentials SevenNet, NequIP and MACE.",
        epilog="`keyreduce SUBCOMMAND --help` describes each subcommand.",
    )
    parser.add_argument("--version", action="version", version=f"keyreduce {__version__}")
    subparsers = parser.add_subparsers(dest="subcommand", metavar="SUBCOMMAND", required=True)
    for subcommand in _SUBCOMMANDS:
        subcommand.add_parser(subparsers)
    return parser


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return " ".join(line.strip() for line in str(error).splitlines())


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = _parser().parse_args(argv)
    name = f"keyreduce {arguments.subcommand}"
    try:
        return arguments.run(arguments) or 0
    except (ValueError, OSError, ImportError) as error:
        print(f"{name}: error: {_one_line(error)}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{name}: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
