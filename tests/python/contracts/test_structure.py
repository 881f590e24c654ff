"""Includes point one way, and the public names are those listed, each with its contract."""

import inspect
import re

import keyreduce
import pytest
from support.paths import ROOT

pytestmark = pytest.mark.no_kernels
TORCH = "ATen/", "c10/", "torch/", "torch_ops/", "keyreduce/"
ENGINES = "reduce", "spmm", "spmm/tensor_product"
OPS = ROOT / "torch_ops"

# A folder of torch_ops/ may include itself and the folders before it.
LAYERS = [
    "common",
    "backend",
    "segment",
    "graph",
    "edge_product",
    "keyed",
    "message_passing",
    "hag",
]
MAY_INCLUDE = {folder: LAYERS[: position + 1] for position, folder in enumerate(LAYERS)}
MAY_INCLUDE["equivariant"] = [*MAY_INCLUDE["graph"], "equivariant"]

# A public header counts as part of the folder that implements it. keyreduce.hpp includes them all,
# so it belongs to no folder, and none may include it.
FOLDER_OF_PUBLIC_HEADER = {
    "keyreduce.hpp": None,
    "buffers.hpp": "common",
    "export.hpp": "common",
    "build_info.hpp": "backend",
    "sparse_graph.hpp": "graph",
    "block.hpp": "keyed",
    "plan.hpp": "keyed",
    "reductions.hpp": "keyed",
    "message_passing.hpp": "message_passing",
    "hag.hpp": "hag",
    "equivariant.hpp": "equivariant",
}


def includes_of(path):
    return re.findall(r'^\s*#\s*include\s*[<"](.*?)[>"]', path.read_text(), re.MULTILINE)


def includes_in(folder):
    return [(path.name, name) for path in folder.rglob("*.*") for name in includes_of(path)]


def folder_of(name):
    """Return the folder of torch_ops/ that a header belongs to, given its name in an include."""
    top, second = name.split("/")[:2]
    return FOLDER_OF_PUBLIC_HEADER[second] if top == "keyreduce" else second


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [
        ("reduce", ("spmm/", *TORCH)),
        ("spmm", TORCH),
        *((f"{one}/cpu", tuple(f"{other}/cuda/" for other in ENGINES)) for one in ENGINES),
        *((f"{one}/cuda", tuple(f"{other}/cpu/" for other in ENGINES)) for one in ENGINES),
        ("torch_ops", ("tests/", "Python.h", "pybind11/", "torch/torch.h")),
        ("torch_ops/include", ("reduce/", "spmm/", "torch_ops/")),
    ],
)
def test_includes_point_one_way(folder, forbidden):
    included = includes_in(ROOT / folder)
    assert included
    assert [pair for pair in included if pair[1].startswith(forbidden)] == []


def test_each_folder_of_torch_ops_includes_only_those_before_it():
    public_headers = OPS / "include/keyreduce"
    owners = {path: FOLDER_OF_PUBLIC_HEADER[path.name] for path in public_headers.iterdir()}
    for path in OPS.rglob("*.[ch]pp"):
        owners.setdefault(path, path.relative_to(OPS).parts[0])
    del owners[public_headers / "keyreduce.hpp"]
    assert set(LAYERS) <= set(owners.values()) <= set(MAY_INCLUDE)
    backwards = [
        (str(path.relative_to(OPS)), name)
        for path, folder in owners.items()
        for name in includes_of(path)
        # A relative path could reach any folder unnoticed.
        if ".." in name
        or (
            name.startswith(("torch_ops/", "keyreduce/"))
            and folder_of(name) not in MAY_INCLUDE[folder]
        )
    ]
    assert backwards == []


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
        "pyg",
    }


def test_each_has_a_docstring(names):
    assert [name for name, thing in names.items() if not thing.__doc__] == []
