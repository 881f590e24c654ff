"""Includes point one way, public names have docstrings, and torch's private ones are known."""

import ast
import inspect
import pkgutil
import re

import keyreduce
import pytest
from support.paths import ROOT

pytestmark = pytest.mark.no_kernels
TORCH = "ATen/", "c10/", "torch/", "torch_ops/", "keyreduce/"
ENGINES = "reduce", "spmm", "spmm/tensor_product"
ABOVE_MESSAGES = "spmm/tensor_product/", "spmm/potential/"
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
MAY_INCLUDE["potential"] = [*MAY_INCLUDE["equivariant"], "potential"]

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
        # The equivariant kernels and the potentials build on the rest, and never the reverse.
        *((f"spmm/{one}", ABOVE_MESSAGES) for one in ("cpu", "cuda", "views", "hag")),
        ("spmm/tensor_product", ("spmm/hag/", "spmm/potential/")),
        ("reduce/folds", ("reduce/cpu/", "reduce/cuda/")),
        *((f"{one}/cpu", tuple(f"{other}/cuda/" for other in ENGINES)) for one in ENGINES),
        *((f"{one}/cuda", tuple(f"{other}/cpu/" for other in ENGINES)) for one in ENGINES),
        ("torch_ops", ("tests/", "Python.h", "pybind11/", "torch/torch.h")),
        ("torch_ops/include", ("reduce/", "spmm/", "torch_ops/")),
    ],
)
def test_includes_point_one_way(folder, forbidden):
    included = includes_in(ROOT / folder)
    assert included
    # The one public header that needs no torch. The pair style is compiled against it.
    included = [pair for pair in included if pair[1] != "keyreduce/potential.hpp"]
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


def test_torch_ops_reaches_the_cpu_engine_only_through_its_back_end():
    reaching = {
        path.parent.name
        for path in OPS.rglob("*.[ch]pp")
        if any(name.startswith("reduce/cpu/") for name in includes_of(path))
    }
    assert reaching == {"backend"}


def test_only_the_dispatch_of_the_cpu_engine_knows_its_four_folders():
    """The base includes none of them, and they do not include each other."""
    cpu = ROOT / "reduce/cpu"
    crossing = {
        (str(path.relative_to(cpu)), name)
        for path in cpu.rglob("*.[ch]pp")
        for name in includes_of(path)
        if name.startswith("reduce/cpu/") and (ROOT / name).parent not in (cpu, path.parent)
    }
    assert {pair for pair in crossing if pair[0] != "routes.cpp"} == {
        ("folds/folds.cpp", "reduce/cpu/grouping/order.hpp")
    }


def private_names_of_torch(path):
    """Give the dotted names in a Python file that start at torch and have a private part."""
    tree, imported = ast.parse(path.read_text()), {"torch": "torch"}
    for node in ast.walk(tree):
        if isinstance(node, ast.ImportFrom) and (node.module or "").split(".")[0] == "torch":
            imported |= {one.asname or one.name: f"{node.module}.{one.name}" for one in node.names}
    used = {ast.unparse(node) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    names = set(imported.values())
    for first, _, rest in (name.partition(".") for name in used if re.fullmatch(r"[\w.]+", name)):
        if first in imported:
            names.add(f"{imported[first]}.{rest}")
    return {name for name in names if re.search(r"\._(?!_)", name) and ".ops." not in name}


def exists(name):
    try:
        pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return False
    return True


def test_this_torch_has_every_private_name_that_we_use():
    package = ROOT / "python/keyreduce"
    used = {path: private_names_of_torch(path) for path in package.rglob("*.py")}
    assert "torch._C._dispatch_call_boxed" in used[package / "_tracing.py"]
    names = {"torch.Tensor._has_symbolic_sizes_strides"}.union(*used.values())
    assert sorted(name for name in names if not exists(name)) == []
    # Only the code that takes apart torch's modules and programs may have uses of its own.
    owners = {path.relative_to(package).parts[0] for path, own in used.items() if own}
    assert owners <= {
        "_tracing.py",
        "_export",
        "_guard.py",
        "_torchscript.py",
        "potentials",
    }


def public(owner, prefix):
    """Give the full name of everything public within `owner`, with the thing itself."""
    own = getattr(owner, "__all__", None) or [n for n in vars(owner) if not n.startswith("_")]
    for name in own:
        thing = getattr(owner, name)
        yield f"{prefix}.{name}", thing
        if inspect.ismodule(thing) or inspect.isclass(thing):
            yield from public(thing, f"{prefix}.{name}")


@pytest.fixture
def names():
    pytest.importorskip("metatensor", reason="needs metatensor-core")
    found = public(keyreduce, "keyreduce"), public(keyreduce.metatensor, "keyreduce.metatensor")
    return dict(pair for part in found for pair in part)


def test_the_package_exposes_only_what_it_lists():
    assert {name for name in vars(keyreduce) if name[0] != "_"} <= {
        *keyreduce.__all__,
        "cli",
        "metatensor",
        "potentials",
        "pyg",
    }


def test_each_has_a_docstring(names):
    assert [name for name, thing in names.items() if not thing.__doc__] == []
