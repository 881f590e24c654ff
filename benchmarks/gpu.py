"""The workloads on a GPU, beside hand-written torch and the device's copy bandwidth."""

import argparse

import keyreduce
import torch
from graph import contenders as graph_contenders
from graph import workloads as graph_workloads
from harness.measure import race
from harness.report import OURS, Target, compare, verdict
from keyed import contenders as who
from keyed import workloads
from keyed.workloads import Workload


def _bytes(tensors: list[torch.Tensor]) -> int:
    return sum(tensor.nbytes for tensor in tensors)


def bandwidth(title: str, load: Workload, seconds: float) -> None:
    """Give the bytes that a pass must move, over its time, as a share of what `copy_` moves."""
    (forward,) = who.ours(load)
    compare(f"{title}, forward", {OURS: [forward], "torch": who.by_hand(load)}, [], seconds)
    plan = keyreduce.Plan(load.keys, 0, load.gradient_keys)
    leaves = load.requiring_grad()
    values, gradients = plan.reduce(leaves.values, "sum", leaves.gradients)
    outputs = [values, *gradients]
    upstream = [torch.ones_like(output) for output in outputs]
    source = max(load.data, key=lambda tensor: tensor.nbytes)
    target = torch.empty_like(source)
    times = race(
        {
            "copy": [lambda: target.copy_(source)],
            "forward": [forward],
            "forward with a plan": [lambda: plan.reduce(load.values, "sum", load.gradients)],
            "backward": [
                lambda: torch.autograd.grad(outputs, leaves.data, upstream, retain_graph=True)
            ],
        },
        seconds,
    )
    copy = 2 * source.nbytes / times.pop("copy")
    print(f"{title}, bandwidth; copy_ moves {copy / 1e6:.0f} GB/s")
    for name, time in times.items():
        share = (_bytes(load.data) + _bytes(outputs)) / time / copy
        print(f"  {name:<20}{time:8.3f} ms   {share:.0%}; target >= 80%: {verdict(share >= 0.8)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--seconds", type=float, default=1, help="per comparison, at least")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of rows")
    options = parser.parse_args()
    device, scale, seconds = options.device, options.scale, options.seconds
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "no GPU: a rehearsal"
    print(f"torch {torch.__version__}, {name}")

    torch.manual_seed(0)
    with device:
        wide, soap, messages = (
            make(scale) for make in (workloads.wide, workloads.soap, workloads.messages)
        )
    bandwidth("wide", wide, seconds)
    bandwidth("soap", soap, seconds)
    contenders = {OURS: who.ours(messages), "torch": who.by_hand(messages)}
    compare("messages, forward", contenders, [Target("torch", at_least=2)], seconds)
    for width in (64, 512):
        with device:
            load = graph_workloads.with_features(graph_workloads.like_fb15k237(scale), width)
        contenders = {
            OURS: graph_contenders.rspmm(load, "sum", graph_contenders.ALL),
            "torch": graph_contenders.gather(load, "sum", graph_contenders.ALL),
        }
        title = f"rspmm, width {width}, with all gradients"
        compare(title, contenders, [Target("torch", at_least=2)], seconds)


if __name__ == "__main__":
    main()
