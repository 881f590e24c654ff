"""Helpers that script, compile, export and opcheck an operator."""

import io

import pytest
import torch

each_backend = pytest.mark.parametrize(
    "backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)]
)


def _jit(name, module):
    """`torch.jit.<name>`, which newer releases keep only in a private module."""
    return getattr(torch.jit, name, None) or getattr(getattr(torch.jit, module), name)


script = _jit("script", "_script")
load_scripted = _jit("load", "_serialization")


def saved_and_loaded(scripted):
    file = io.BytesIO()
    _jit("save", "_serialization")(scripted, file)
    file.seek(0)
    return load_scripted(file)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def exported(function, *inputs, decompose=False):
    """`function` as a program with dynamic rows in every input, after saving and loading."""
    rows = torch.utils._pytree.tree_map(lambda _: {0: torch.export.Dim.DYNAMIC}, inputs)
    program = torch.export.export(Module(function), inputs, dynamic_shapes=(rows,))
    file = io.BytesIO()
    torch.export.save(program.run_decompositions() if decompose else program, file)
    file.seek(0)
    return torch.export.load(file).module()


def assert_opcheck_passes(operator, *arguments, **keywords):
    report = torch.library.opcheck(operator.default, arguments, keywords)
    assert set(report.values()) == {"SUCCESS"}
