"""`keyreduce run` puts this folder on `PYTHONPATH`, so every Python that it starts runs this file.

The file imports keyreduce, and with it torch, only once the process imports a model's package.
Launchers and other helper processes thus stay as they are.
"""

import atexit
import importlib.machinery
import importlib.util
import os
import sys
import tempfile

# e3nn and PyG need `enable_torchscript` too, and a script may import them first.
_PACKAGES = "sevenn", "nequip", "mace", "e3nn", "torch_geometric"
# This names an empty file of the outermost Python process. Whichever process first accelerates a
# model deletes the file, so that the outermost one knows whether to warn.
_WITNESS = "KEYREDUCE_RUN_WITNESS"
_said: set[str] = set()


def _say(line: str) -> None:
    if line not in _said:
        _said.add(line)
        print(f"keyreduce run: {line}\n", end="", file=sys.stderr, flush=True)


def _warn(line: str) -> None:
    _say(f"warning: {line}")


def _delete_witness() -> bool:
    """Return whether the file was still there."""
    try:
        os.unlink(os.environ.get(_WITNESS, ""))
    except OSError:
        return False
    return True


def _report(line: str) -> None:
    _say(line)
    _delete_witness()


def _warn_if_nothing_was_replaced(outermost: int) -> None:
    if os.getpid() == outermost and _delete_witness():
        _warn(
            f"nothing was accelerated, because {sys.argv[0]} ran no SevenNet, NequIP or MACE "
            "that has layers to replace"
        )


class _Trigger:
    """A finder of modules that finds none. It only waits for one of the packages."""

    has_fired = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name not in _PACKAGES or self.has_fired:
            return
        self.has_fired = True
        try:
            from keyreduce.potentials._automatic import Automatic
        except ImportError as error:
            _warn(f"{sys.executable} cannot import keyreduce, so its models stay slow: {error}")
        else:
            Automatic(os.environ["KEYREDUCE_RUN"] == "tabulate", _report, _warn).start()


def _run_the_hidden_sitecustomize() -> None:
    """Run the file of this name that the installation or the user has, if there is one."""
    others = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if "KEYREDUCE_RUN" in os.environ:
    sys.meta_path.insert(0, _Trigger())
    if _WITNESS not in os.environ:
        _descriptor, os.environ[_WITNESS] = tempfile.mkstemp(prefix="keyreduce-run-")
        os.close(_descriptor)
        atexit.register(_warn_if_nothing_was_replaced, os.getpid())
_run_the_hidden_sitecustomize()
