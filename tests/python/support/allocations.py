"""Measures temporaries, also those that an operator allocates and frees within itself."""

import torch


def allocations(function):
    """Give the bytes of each tensor that is allocated on the CPU while `function` runs."""
    with torch.autograd.profiler.profile(profile_memory=True) as profiler:
        function()
    # The profiler's summary gives each operator's net total, in which a temporary cancels out.
    events = profiler.kineto_results.events()
    sizes = [event.nbytes() for event in events if event.name() == "[memory]"]
    return [size for size in sizes if size > 0]


def largest_allocation(function):
    return max(allocations(function))
