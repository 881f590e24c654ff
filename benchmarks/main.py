"""Runs the benchmarks on the CPU."""

import argparse
import importlib.util
import platform
import warnings
from pathlib import Path

import torch
from graph import peer_client
from graph import suites as graph_suites
from graph.workloads import MissingDataError
from harness import chart
from keyed import suites as keyed_suites
from scaling import tenfold

GROUPS = {"keyed": keyed_suites.SUITES, "graphs": graph_suites.SUITES, "sizes": [tenfold]}
SUITES = {suite.__name__.replace("_", "-"): suite for suites in GROUPS.values() for suite in suites}


def main() -> None:
    names = ", ".join([*GROUPS, *SUITES])
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {names}; all by default")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4, help="per comparison, at least")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", type=Path, help="a Python that has DGL or torch_sparse")
    parser.add_argument("--chart", type=Path, default="build/graphs.svg", help="where to draw it")
    options = parser.parse_args()
    if unknown := set(options.suites) - {*GROUPS, *SUITES}:
        parser.error(f"unknown suites {sorted(unknown)}; choose from {names}")

    warnings.filterwarnings("ignore", "Sparse .* (is in beta|checks are implicitly disabled)")
    torch.set_num_threads(options.threads)
    print(f"torch {torch.__version__}, {options.threads} threads, {platform.machine()}")
    if importlib.util.find_spec("torch_scatter") is None:
        print("torch_scatter is not installed, and is left out")
    with peer_client.serving(options.peers):
        for name in options.suites or GROUPS:
            for suite in GROUPS.get(name) or [SUITES[name]]:
                torch.manual_seed(options.seed)
                try:
                    suite(options.scale, options.seconds)
                except MissingDataError as error:
                    print(f"{suite.__name__}: skipped, because {error}")
    if chart.ROWS:
        chart.draw(options.chart)
        print(f"drew {options.chart}")


if __name__ == "__main__":
    main()
