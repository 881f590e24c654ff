"""A description of the compiled library, for bug reports."""

from typing import NamedTuple

import torch


class BuildInfo(NamedTuple):
    """What this build can do, and how it will run here.

    Attributes:
        version: The version of keyreduce.
        torch_version: The version of torch that keyreduce was built against.
        cuda_architectures: The GPU architectures that were compiled, as `TORCH_CUDA_ARCH_LIST`
            spells them. The list is empty in a build without CUDA.
        cpu_instruction_set: The kernels chosen for this processor.
        threads: How many threads a call from this thread uses.
    """

    version: str
    torch_version: str
    cuda_architectures: list[str]
    cpu_instruction_set: str
    threads: int


def build_info() -> BuildInfo:
    """Describe this build. Include the result in a bug report."""
    version, torch_version, architectures, instruction_set, threads = torch.ops.reduce._build_info()
    return BuildInfo(version, torch_version, architectures, instruction_set, threads)
