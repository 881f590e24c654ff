"""Opens a model with its own package. A file is recognised by its contents, and not by its name."""

import importlib.util
import pickletools
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import torch

from ..potentials._replacement import TESTED

_ACCEPTED = "a SevenNet checkpoint, a MACE .model, or a NequIP .ckpt or .nequip.zip"


def _words_in(pickle: BinaryIO | bytes) -> set[str]:
    """Return the strings and the names of modules in a pickle, without running it."""
    texts = (text for _, text, _ in pickletools.genops(pickle) if isinstance(text, str))
    return {text.partition(" ")[0] for text in texts}


def _kind_of(path: Path) -> str:
    """Return a key of `_LOADERS`."""
    try:
        with zipfile.ZipFile(path) as archive:
            parts = {name.partition("/")[2]: name for name in archive.namelist()}
            words = _words_in(archive.read(parts["data.pkl"])) if "data.pkl" in parts else set()
    except (zipfile.BadZipFile, ValueError):
        with path.open("rb") as file:
            if b"keyreduce.potential" in file.read(1000):
                raise ValueError(
                    f"{path} is frozen already. `keyreduce info` describes it"
                ) from None
        raise ValueError(f"{path} is damaged or no model. Give {_ACCEPTED}") from None
    if "model/package_metadata.txt" in parts:
        return "nequip package"
    if "constants.pkl" in parts or "archive_format" in parts:
        raise ValueError(
            f"{path} is compiled, which hides its layers. Give the file that it came from"
        )
    if {"hyper_parameters", "info_dict"} <= words:
        return "nequip checkpoint"
    if {"model_state_dict", "config"} <= words:
        return "sevenn checkpoint"
    if any(word.startswith("mace.modules.") for word in words):
        return "mace model"
    if {"model", "optimizer", "lr_scheduler"} <= words:
        raise ValueError(
            f"{path} holds only the weights of a MACE. Give the .model of its training"
        )
    raise ValueError(f"{path} holds no model that is known. Give {_ACCEPTED}")


def _sevennet(name: str) -> Any:
    from sevenn.util import load_checkpoint

    return load_checkpoint(name).build_model()


def _mace(path: str) -> Any:
    import mace.modules  # noqa: F401

    return torch.load(path, map_location="cpu", weights_only=False)


def _nequip_checkpoint(path: str) -> Any:
    from nequip.model import ModelFromCheckpoint
    from nequip.model.modify_utils import only_apply_persistent_modifiers
    from nequip.utils.global_state import set_global_state

    set_global_state()
    # The other modifiers enable kernels, such as those for a GPU.
    with only_apply_persistent_modifiers(persistent_only=True):
        return ModelFromCheckpoint(path)


def _nequip_package(path: str) -> Any:
    from nequip.model import ModelFromPackage
    from nequip.utils.global_state import set_global_state

    set_global_state()
    # NequIP insists on this ending, which a second download such as "a.nequip (1).zip" lacks.
    with tempfile.TemporaryDirectory() as folder:
        link = Path(folder) / "model.nequip.zip"
        link.symlink_to(Path(path).resolve())
        return ModelFromPackage(str(link))


_LOADERS: dict[str, Callable[[str], Any]] = {
    "sevenn checkpoint": _sevennet,
    "mace model": _mace,
    "nequip checkpoint": _nequip_checkpoint,
    "nequip package": _nequip_package,
}


def load_model(name: str, announce: Callable[[str], None]) -> Any:
    """Return the model in a file, or the trained SevenNet of this name."""
    if Path(name).is_file():
        kind, step = _kind_of(Path(name)), f"Opening {name}, which runs the code in its pickle"
    elif name.lower().startswith(("7net-", "sevennet-")):
        kind, step = "sevenn checkpoint", f"Opening SevenNet's checkpoint {name}"
    else:
        raise ValueError(f"{name} is no file. Give {_ACCEPTED}, or a name such as 7net-0")
    package = kind.split()[0]
    models, distribution, _ = TESTED[package]
    if importlib.util.find_spec(package) is None:
        raise ImportError(f"{name} is a {models}, which needs `pip install {distribution}`")
    announce(step)
    try:
        return _LOADERS[kind](name)
    except Exception as error:
        # A pickle can raise anything.
        cause = f"{type(error).__name__}: {str(error)[:600]}"
        raise ValueError(f"{distribution} cannot open {name}. {cause}") from error
