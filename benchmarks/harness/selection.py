"""The command line's choice among the suites, which come in named groups."""

import argparse
from collections.abc import Callable, Mapping, Sequence

# A suite is a function that measures and prints. Its name on the command line has hyphens.
Suite = Callable[..., None]


def parse_with_suites(
    parser: argparse.ArgumentParser, groups: Mapping[str, Sequence[Suite]]
) -> tuple[argparse.Namespace, list[Suite]]:
    """Parse the command line, and return its options and the suites that it names."""
    choices = dict(groups)
    for suites in groups.values():
        for suite in suites:
            name = suite.__name__.replace("_", "-")
            if name in choices:
                raise ValueError(f"two suites or groups are named {name}")
            choices[name] = [suite]
    names = ", ".join(choices)
    parser.add_argument("suites", nargs="*", help=f"any of {names}; all by default")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(choices):
        parser.error(f"unknown suites {sorted(unknown)}; choose from {names}")
    return options, [suite for name in options.suites or groups for suite in choices[name]]
