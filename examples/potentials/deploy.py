"""Runs a package's own deployment command on an accelerated model.

Each of those commands loads the model from a file by itself. This script has the model accelerated
once it is loaded, and leaves the rest to the command, whose arguments follow the package's name.
"""

import argparse
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

import keyreduce
from torch.nn import Module


class Route(NamedTuple):
    """A package's command, and the module and name of a function that it calls on the model."""

    command: Callable[[], None]
    module: ModuleType
    function: str


def sevennet() -> Route:
    """Return the route of `sevenn_get_model`, which writes TorchScript."""
    from e3nn.util import jit
    from sevenn.main import sevenn_get_model

    return Route(sevenn_get_model.main, jit, "script")


def mace() -> Route:
    """Return the route of `mace_create_lammps_model`, which writes TorchScript."""
    from mace.cli import create_lammps_model

    return Route(create_lammps_model.main, create_lammps_model, "LAMMPS_MACE")


def nequip() -> Route:
    """Return the route of `nequip-compile`, which writes an AOTInductor package."""
    from nequip.scripts import compile as command

    return Route(command.main, command, "modify")


def main() -> None:
    routes = {route.__name__: route for route in (sevennet, mace, nequip)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tabulate", action="store_true", help="use radial tables")
    parser.add_argument("package", choices=routes)
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="those of its own command")
    options = parser.parse_args()
    sys.argv[1:] = options.arguments
    keyreduce.enable_torchscript()
    route = routes[options.package]()
    original = getattr(route.module, route.function)

    def accelerate_first(model: Module, *args: Any, **kwargs: Any) -> Any:
        # A scripted model uses its tables only while no gradient can be asked of its parameters.
        frozen = model.eval().requires_grad_(False)
        return original(keyreduce.accelerate(frozen, options.tabulate), *args, **kwargs)

    with patch.object(route.module, route.function, side_effect=accelerate_first) as wrapped:
        route.command()
    if not wrapped.called:
        sys.exit("deploy.py: this format cannot be accelerated, so the file holds the stock model")


if __name__ == "__main__":
    main()
