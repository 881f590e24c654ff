"""Runs commands and Python code in processes of their own."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from support.paths import ROOT

# An environment in which the tools beside this interpreter, such as cmake, come first.
TOOLS = os.environ | {
    "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
}


def run(*command, succeeds=True, **options):
    """Run a command, check its exit status, and give all that it printed."""
    options = {"env": TOOLS, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, **options}
    process = subprocess.run(list(map(str, command)), text=True, check=False, **options)
    assert process.returncode in ([0] if succeeds else [1, 2]), process.stdout
    return process.stdout


def run_python(source, **environment):
    """Run `source` in a new interpreter, which can import `support`, and give what it prints."""
    path = [str(ROOT / "tests/python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source)],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path)} | environment,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout
