"""New virtual environments, which borrow the packages of an existing one through links."""

import re
import sys
from pathlib import Path

from support.paths import ROOT
from support.processes import run

PACKAGES = "import sysconfig; print(sysconfig.get_path('purelib'))"


class Environment:
    """Has all packages of the interpreter `lender`, except keyreduce and its build backend.

    pip and Python run outside the checkout, with the environment variables `variables`.
    """

    def __init__(self, folder, variables, lender=sys.executable):
        run(lender, "-m", "venv", "--without-pip", folder)
        self.folder, self.python = folder, folder / "bin/python"
        self.variables = {name: value for name, value in variables.items() if name != "PYTHONPATH"}
        self.packages = next(folder.glob("lib/python*/site-packages"))
        for entry in Path(run(lender, "-c", PACKAGES).strip()).iterdir():
            if not entry.name.startswith(("keyreduce", "scikit_build_core", "__pycache__")):
                (self.packages / entry.name).symlink_to(entry)

    def pip(self, *arguments):
        return run(self.python, "-m", "pip", *arguments, env=self.variables, cwd=self.folder)

    def run(self, code):
        return run(self.python, "-c", code, env=self.variables, cwd=self.folder)

    def check(self, library="lib/libkeyreduce.so"):
        """Run the snippets of the README, and check that they used this `library`."""
        snippets = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
        assert snippets
        printed = self.run("\n".join([*snippets, "print(keyreduce.library_path)"]))
        assert printed.splitlines()[-1] == str(self.packages / "keyreduce" / library)
