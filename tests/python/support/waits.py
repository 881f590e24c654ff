"""Counts how often a call waits for a GPU, or on a CPU how often it would."""

from contextlib import contextmanager
from unittest import mock

import keyreduce
import torch

# These operators wait on a GPU, since they return a number or a tensor whose size depends on data.
_WAITING = {"item", "equal", "nonzero", "masked_select", "bincount", "repeat_interleave"}
_WAITING |= {"_unique", "_unique2", "unique_consecutive", "unique_dim"}
# `torch.tensor` makes its tensor on the host, and the copy to a GPU waits too.
_WAITING |= {"lift_fresh"}
# Within these, `item` runs on a GPU as well. Other operators call it only in their CPU kernels.
_AROUND_ITEM = {"is_nonzero", "allclose"}
# A kernel of ours that copies int64 without converting it fetches sizes. 4 is torch's code for it.
_FETCHES = [("long int", 4), ("long int", None)]
_is_capturing = mock.Mock(return_value=False)


@contextmanager
def on_synchronisation(mode):
    torch.cuda.set_sync_debug_mode(mode)
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


@contextmanager
def as_if_on_a_gpu():
    """Make Python code take the paths that it takes for tensors on a GPU."""
    with (
        mock.patch.object(torch.Tensor, "is_cpu", False, create=True),
        mock.patch("torch.cuda.is_current_stream_capturing", _is_capturing),
    ):
        yield


@contextmanager
def as_if_captured():
    """Make it take the paths that it takes during the capture of a CUDA graph."""
    _is_capturing.return_value = True
    try:
        with as_if_on_a_gpu():
            yield
    finally:
        _is_capturing.return_value = False


def captured(call):
    """Warm `call` up as torch demands, and return its CUDA graph and the results in that."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        call()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        results = call()
    return graph, results


def _callers_of(event):
    while (event := event.cpu_parent) is not None:
        yield event.name


def _would_wait(event, input_types):
    name = event.name.removeprefix("aten::")
    if name not in _WAITING and name != "_to_copy":
        return False
    callers = list(_callers_of(event))
    is_ours = any(caller.startswith("reduce::") for caller in callers)
    # Only the emulation runs our operators as a GPU does.
    if is_ours and keyreduce.build_info().cuda_architectures != ["emulated"]:
        return False
    if name == "_to_copy":
        return is_ours and (input_types[event.id][0], event.concrete_inputs[1]) in _FETCHES
    outer = {caller.removeprefix("aten::") for caller in callers if caller.startswith("aten::")}
    return outer <= _AROUND_ITEM if name == "item" else outer.isdisjoint(_WAITING)


def waits_of(call, device):
    """Return how often `call` waits for the `device`. A CPU stands for a GPU."""
    if device.type == "cuda":
        call()  # The first use of a library such as cuBLAS may wait.
        with torch.profiler.profile() as profile:
            call()
        return sum(event.name == "cudaStreamSynchronize" for event in profile.events())
    # `tolist` is no operator, so the profiler does not see it.
    to_list = mock.Mock(side_effect=torch.Tensor.tolist)
    with (
        as_if_on_a_gpu(),
        mock.patch.object(torch.Tensor, "tolist", lambda tensor: to_list(tensor)),  # noqa: PLW0108
        torch.autograd.profiler.profile(record_shapes=True) as profile,
    ):
        call()
    # In torch 2.10, only the profiler's raw events know the types of their inputs.
    input_types = {raw.correlation_id(): raw.dtypes() for raw in profile.kineto_results.events()}
    waits = sum(_would_wait(event, input_types) for event in profile.function_events)
    return to_list.call_count + waits
