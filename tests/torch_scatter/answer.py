"""Runs beside the real torch_scatter, and stores its answers to the calls in a file.

Usage: python answer.py CALLS ANSWERS
"""

import inspect
import sys
from pathlib import Path

import torch
import torch_scatter

sys.path.insert(0, str(Path(__file__).parents[1] / "python"))
from support.scatter_calls import Call, run


def in_a_form_that_works(call):
    """Give the same call in a form that torch_scatter neither refuses nor gets wrong."""
    keywords = dict(call.keywords)
    if "out" in keywords:
        # Its kernels refuse an `out` that is not contiguous.
        keywords["out"] = keywords["out"].contiguous()
    call = call._replace(keywords=keywords)
    if not call.name.endswith("_coo"):
        return call
    # Its gather, and so the backward pass of its sum, refuses an index that broadcasts.
    call = call._replace(ids=call.ids.expand(*call.src.shape[: call.dim], -1).contiguous())
    if "out" in keywords and call.op != "gather":
        # The first group would start from out[0], whatever its id. Its scatter has no such fault.
        name = call.name.replace("segment", "scatter").removesuffix("_coo")
        return call._replace(name=name, keywords={**keywords, "dim": call.dim})
    return call


def answer(call):
    call = in_a_form_that_works(call)
    function = getattr(torch_scatter, call.name)
    # Its backward pass reads uninitialised memory for rows outside all segments.
    rows = call.src.shape[call.dim]
    has_gaps = (
        call.name.endswith("_csr")
        and call.op in ("sum", "mean")
        and ((call.ids[..., 0] > 0) | (call.ids[..., -1] < rows)).any()
    )
    # Its logsumexp edits tensors that the backward pass needs.
    fails = has_gaps or (call.op == "logsumexp" and "out" in call.keywords)
    return run(function, call, call.src.is_floating_point() and not fails)


def parameters_of(function):
    return [
        (one.name, repr(one.default)) for one in inspect.signature(function).parameters.values()
    ]


if __name__ == "__main__":
    calls = torch.load(sys.argv[1])
    public = {name: getattr(torch_scatter, name, None) for name in torch_scatter.__all__}
    torch.save(
        {
            "parameters": {n: parameters_of(f) for n, f in public.items() if inspect.isfunction(f)},
            "answers": {name: [answer(Call(*one)) for one in own] for name, own in calls.items()},
        },
        sys.argv[2],
    )
