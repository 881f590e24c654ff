"""New virtual environments, which borrow the packages of an existing one through links."""

import re
import sys
from pathlib import Path

from support.paths import FIXTURES, ROOT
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
        """Run the README's snippets that need no model, and a frozen potential.

        Check that the snippets used this `library`.
        """
        snippets = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
        snippets = [one for one in snippets if "sevenn" not in one]
        assert snippets
        printed = self.run("\n".join([*snippets, "print(keyreduce.library_path)"]))
        assert printed.splitlines()[-1] == str(self.packages / "keyreduce" / library)
        potential = FIXTURES / "potential-1/nequip.safetensors"
        self.run(
            "import sys, keyreduce_runtime\n"
            f"potential = keyreduce_runtime.Potential.load({str(potential)!r})\n"
            "assert potential.compute([8, 1], [[0, 0, 0], [1, 0, 0]]).forces.any()\n"
            "assert 'torch' not in sys.modules"
        )
