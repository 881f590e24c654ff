"""Runs the benchmarks on the CPU."""

import argparse
import importlib.util
import platform
import warnings
from collections.abc import Sequence
from pathlib import Path

import torch
from equivariant import frozen_suites, training
from equivariant import suites as equivariant_suites
from graph import fixed_costs, narrow, peer_client
from graph import suites as graph_suites
from graph.softmax import edge_softmax
from graph.workloads import MissingDataError
from harness import chart
from harness.selection import Suite, parse_with_suites
from keyed import many
from keyed import suites as keyed_suites
from layers import suites as layer_suites
from scaling import tenfold
from scatter import one_liners
from scatter import suites as scatter_suites

# Each suite takes (scale, seconds).
GROUPS: dict[str, Sequence[Suite]] = {
    "frozen": frozen_suites.SUITES,
    "potentials": equivariant_suites.POTENTIALS,
    "training": training.SUITES,
    "equivariant": equivariant_suites.KERNELS,
    "keyed": [*keyed_suites.SUITES, *many.SUITES],
    "graphs": [*graph_suites.SUITES, edge_softmax, *fixed_costs.SUITES],
    "narrow-graphs": narrow.SUITES,
    "scatter": [*one_liners.SUITES, *scatter_suites.SUITES],
    "pyg": layer_suites.SUITES,
    "sizes": [tenfold],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=4, help="per comparison, at least")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--peers", type=Path, help="a Python that has DGL or torch_sparse")
    parser.add_argument("--torch-scatter", type=Path, help="a Python that has torch_scatter")
    parser.add_argument("--chart", type=Path, default="build/graphs.svg", help="where to draw it")
    options, suites = parse_with_suites(parser, GROUPS)

    warnings.filterwarnings("ignore", "Sparse .* (is in beta|checks are implicitly disabled)")
    torch.set_num_threads(options.threads)
    print(f"torch {torch.__version__}, {options.threads} threads, {platform.machine()}")
    if importlib.util.find_spec("torch_scatter") is None:
        print("torch_scatter is not installed beside this torch, so the keyed suites leave it out")
    with peer_client.serving(options.peers), scatter_suites.serving(options.torch_scatter):
        for suite in suites:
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
