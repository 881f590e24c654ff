"""`keyreduce run`: becomes another command, whose Python processes accelerate every model."""

import argparse
import os
import re
import shutil
import signal
import sys
import sysconfig
from pathlib import Path
from typing import Any

_STARTUP = Path(__file__).parent / "startup"
# By default glibc returns a step's arrays to the system, and the next step pays page faults to get
# them back. With these settings it keeps up to 4 GB of those below 32 MB. The user's own win.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(4 << 30)}
_DESCRIPTION = """\
Run a command with every SevenNet, NequIP and MACE in it accelerated, also in the processes that it
starts. Its arguments, signals and exit status pass through unchanged.

Checkpoints and models that training writes are the stock package's, and load without keyreduce.
What the packages' deployment commands write is accelerated, and needs keyreduce's library.
"""
_EXAMPLES = """\
examples:
  keyreduce run sevenn train input.yaml
  keyreduce run mace_run_train --config config.yaml
  keyreduce run nequip-train -cn config.yaml
  keyreduce run --tabulate python dynamics.py
"""


def add_parser(subparsers: Any) -> None:
    parser = subparsers.add_parser(
        "run",
        help="run a training command or a script, with every model accelerated",
        usage="keyreduce run [-h] [--tabulate] COMMAND [ARGUMENTS ...]",
        description=_DESCRIPTION,
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "--tabulate",
        action="store_true",
        help="also replace the radial networks by splines, for evaluation and simulation",
    )
    parser.add_argument(
        "command", nargs=argparse.REMAINDER, metavar="COMMAND", help="a program, and its arguments"
    )
    parser.set_defaults(run=_run)


def _located(command: list[str]) -> list[str]:
    """Return the command with the path of its program. A `.py` file gets this interpreter."""
    name, *arguments = command
    # The second folder serves an environment that is not activated.
    program = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    if program is not None:
        return [program, *arguments]
    if name.endswith(".py") and Path(name).is_file():
        return [sys.executable, *command]
    raise ValueError(
        f"{name!r} is no program on PATH. Install its package beside keyreduce, or give its path"
    )


def _check_interpreter_options(command: list[str]) -> None:
    if re.fullmatch(r"python[\d.]*", Path(command[0]).name):
        options = iter(command[1:])
        for option in options:
            if not option.startswith("-") or option[:2] in ("-c", "-m"):
                break
            if re.match("-[bBdiOPqsuvx]*[IES]", option):
                raise ValueError(
                    f"`python {option}` would keep keyreduce out. Leave that option out"
                )
            # The next word is the value of such an option.
            if re.fullmatch("-[bBdiOPqsuvx]*[WX]", option):
                next(options, None)


def _run(arguments: argparse.Namespace) -> None:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command:
        raise ValueError("name a command, as in `keyreduce run sevenn train input.yaml`")
    command = _located(command)
    _check_interpreter_options(command)
    others = os.environ.get("PYTHONPATH")
    variables = {
        **_ALLOCATOR,
        **os.environ,
        "PYTHONPATH": f"{_STARTUP}{os.pathsep}{others}" if others else str(_STARTUP),
        "KEYREDUCE_RUN": "tabulate" if arguments.tabulate else "exact",
    }
    # Python ignores these two, and the command would inherit that.
    for number in signal.SIGPIPE, signal.SIGXFSZ:
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execve(command[0], command, variables)
    except OSError as error:
        raise ValueError(f"{command[0]} cannot be started: {error.strerror}") from None
