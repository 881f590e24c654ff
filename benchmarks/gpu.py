"""Runs the benchmarks on a GPU, beside torch, cuSPARSE and the device's copy bandwidth."""

import argparse
import traceback
import warnings

import torch
from equivariant import gpu_suites as equivariant_suites
from graph import gpu_suites as graph_suites
from harness.selection import parse_with_suites
from keyed import gpu_suites as keyed_suites

# Each suite takes (device, scale, seconds).
GROUPS = {
    "keyed": keyed_suites.SUITES,
    "graphs": graph_suites.SUITES,
    "equivariant": equivariant_suites.SUITES,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--seconds", type=float, default=1, help="per comparison, at least")
    options, suites = parse_with_suites(parser, GROUPS)
    device = options.device
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU: a rehearsal"
    print(f"torch {torch.__version__}, {name}")

    warnings.filterwarnings("ignore", "Sparse .* (is in beta|checks are implicitly disabled)")
    failed = []
    for suite in suites:
        torch.manual_seed(0)
        try:
            suite(device, options.scale, options.seconds)
        except (Exception, SystemExit):  # A failed suite must not cost the figures of the others.
            traceback.print_exc()
            failed.append(suite.__name__)
    if failed:
        raise SystemExit(f"these suites failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
