"""The graph operators on a GPU, beside torch. Its sparse operators call cuSPARSE there."""

import torch
from harness.report import OURS, Target, compare

from graph import contenders as who
from graph.workloads import large, like_fb15k237, with_features


def rspmm(device: torch.device, scale: float, seconds: float) -> None:
    """Compare `rspmm` and all its gradients with a gather and `index_add_`."""
    for width in (64, 512):
        with device:
            load = with_features(like_fb15k237(scale), width)
        contenders = {
            OURS: who.rspmm(load, "sum", who.ALL),
            "torch": who.gather(load, "sum", who.ALL),
        }
        title = f"rspmm, width {width}, with all gradients"
        compare(title, contenders, [Target("torch", at_least=2)], seconds)


def gspmm(device: torch.device, scale: float, seconds: float) -> None:
    """Compare `gspmm` with `torch.sparse.mm`, from narrow rows to wide ones."""
    edges = large(scale).to(device)
    for width in (4, 32, 128, 512):
        with device:
            load = with_features(edges, width)
        contenders = {OURS: who.gspmm(load, "sum"), "sparse.mm": who.sparse_mm(load, "sum")}
        title = f"gspmm: large, width {width}"
        compare(title, contenders, [Target("sparse.mm", at_least=1)], seconds)


def gsddmm(device: torch.device, scale: float, seconds: float) -> None:
    """Compare the dot product per edge with `sampled_addmm`, and with indexing both ends."""
    edges = large(scale).to(device)
    for width in (4, 32, 128):
        with device:
            load = with_features(edges, width)
        contenders = {
            OURS: who.gsddmm(load),
            "sampled_addmm": who.sampled_addmm(load),
            "indexing": who.indexed_dot(load),
        }
        compare(f"gsddmm: large, width {width}", contenders, [], seconds)


SUITES = [rspmm, gspmm, gsddmm]
