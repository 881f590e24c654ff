"""Includes point one way, and the public names are those listed, each with its contract."""

import inspect
import re

import keyreduce
import pytest
from support.paths import ROOT

pytestmark = pytest.mark.no_kernels
TORCH = "ATen/", "c10/", "torch/", "torch_ops/", "keyreduce/"


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("reduce", ("spmm/", *TORCH)),
        ("spmm", TORCH),
        *((f"{one}/cpu", ("reduce/cuda/", "spmm/cuda/")) for one in ("reduce", "spmm")),
        *((f"{one}/cuda", ("reduce/cpu/", "spmm/cpu/")) for one in ("reduce", "spmm")),
        ("torch_ops", ("tests/", "Python.h", "pybind11/", "torch/torch.h")),
        ("torch_ops/include", ("reduce/", "spmm/", "torch_ops/")),
    ],
)
def test_includes_point_one_way(folder, forbidden):
    included = [
        (path.name, name)
        for path in (ROOT / folder).rglob("*.*")
        for name in re.findall(r'^#include [<"](.*)[>"]', path.read_text(), re.MULTILINE)
    ]
    assert included
    assert [pair for pair in included if pair[1].startswith(forbidden)] == []


def public(owner, prefix):
    """Give the full name of everything public within `owner`, with the thing itself."""
    own = getattr(owner, "__all__", None) or [n for n in vars(owner) if not n.startswith("_")]
    for name in own:
        thing = getattr(owner, name)
        yield f"{prefix}.{name}", thing
        if inspect.ismodule(thing) or inspect.isclass(thing):
            yield from public(thing, f"{prefix}.{name}")


def parameters_of(thing):
    if not (inspect.isfunction(thing) or inspect.isclass(thing)):
        return ""
    kept = [
        one.replace(annotation=one.empty)
        for one in inspect.signature(thing).parameters.values()
        if not one.name.startswith("_")
    ]
    return str(inspect.Signature(kept))


@pytest.fixture
def names():
    pytest.importorskip("metatensor", reason="needs metatensor-core")
    found = public(keyreduce, "keyreduce"), public(keyreduce.metatensor, "keyreduce.metatensor")
    return dict(pair for part in found for pair in part)


def test_the_python_names_are_those_listed(names):
    """A line may be added to the list, or gain a last argument with a default. None may go."""
    listed = (ROOT / "tests/fixtures/python-names.txt").read_text().splitlines()
    assert sorted(name + parameters_of(thing) for name, thing in names.items()) == listed
    assert {name for name in vars(keyreduce) if name[0] != "_"} <= {
        *keyreduce.__all__,
        "metatensor",
    }


def test_each_has_a_docstring(names):
    assert [name for name, thing in names.items() if not thing.__doc__] == []
