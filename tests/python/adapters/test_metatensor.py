"""The adapter, on the objects of metatensor-core and of metatensor-torch."""

import importlib.util

import keyreduce
import numpy as np
import pytest
import torch
from support import reference
from support.assertions import assert_block_close, raises
from support.processes import run_python
from support.tracing import saved_and_loaded, script

core = pytest.importorskip("metatensor")
pytestmark = pytest.mark.no_kernels
each_reduction = pytest.mark.parametrize("op", ["sum", "mean", "var", "std"])


class Flavour:
    """One family of metatensor's objects."""

    def __init__(self, name):
        self.name = name
        self.classes = core
        if name == "script":
            if importlib.util.find_spec("metatensor_torch") is None:
                pytest.skip(
                    "needs metatensor-torch, which `make test-full` has with an older torch"
                )
            self.classes = importlib.import_module("metatensor.torch")
        self.operations = (
            self.classes if name == "script" else importlib.import_module("metatensor_operations")
        )

    def labels(self, names, rows):
        table = np.array(rows, dtype=np.int32).reshape(-1, len(names))
        return self.classes.Labels(
            names, table if self.name == "numpy" else torch.from_numpy(table)
        )

    def block(self, values, names, rows):
        values = np.array(values, dtype=np.float64).reshape(-1, 1)
        array = values if self.name == "numpy" else torch.from_numpy(values)
        return self.classes.TensorBlock(
            array, self.labels(names, rows), [], self.labels(["n"], [0])
        )

    def mixed_map(self):
        """Blocks with a sparse gradient, without rows, and without gradient rows."""
        blocks = []
        for values, rows, position_gradients in (
            ([1, 3], [[0, 0], [0, 1]], [1]),
            ([], [], []),
            ([5], [[2, 0]], []),
        ):
            blocks.append(self.block(values, ["system", "atom"], rows))
            gradient = self.block(
                position_gradients, ["sample", "atom"], [[0, 4]] * len(position_gradients)
            )
            blocks[-1].add_gradient("positions", gradient)
        return self.classes.TensorMap(self.labels(["key"], [0, 1, 2]), blocks)

    def load(self, path):
        tensor = self.classes.load(str(path))
        return tensor.to(arrays="torch") if self.name == "torch" else tensor


@pytest.fixture(params=["numpy", "torch", "script"])
def flavour(request):
    return Flavour(request.param)


def as_block(block):
    gradients = [gradient for _, gradient in block.gradients()]
    values, *blocks = (
        torch.tensor(part.values.tolist(), dtype=torch.float64).view(part.values.shape)
        for part in (block, *gradients)
    )
    keys, *tables = (
        torch.tensor(part.samples.values.tolist(), dtype=torch.int32)
        for part in (block, *gradients)
    )
    return reference.Block(values, keys, blocks, tables)


@each_reduction
@pytest.mark.parametrize("names", ["atom", ["system"], ["atom", "system"]], ids=str)
def test_real_descriptors_equal_metatensors_own_result(op, names, flavour, data_dir):
    tensor = flavour.load(data_dir / "blocks" / "qm7-power-spectrum.mts")
    ours = getattr(keyreduce.metatensor, f"{op}_over_samples")(tensor, names)
    operations = flavour.operations
    operations.equal_metadata_raise(ours, operations.sum_over_samples(tensor, names))
    # Only for a sum are their gradients right.
    compared = [ours, tensor] if op == "sum" else map(operations.remove_gradients, (ours, tensor))
    mine, given = compared
    operations.allclose_raise(
        mine, getattr(operations, f"{op}_over_samples")(given, names), 1e-11, 1e-14
    )
    assert type(ours.block(0).values) in (np.ndarray if flavour.name == "numpy" else torch.Tensor,)

    if len(names) != 2:
        kept = [tensor.sample_names.index("system" if names == "atom" else "atom")]
        assert_block_close(
            as_block(ours.block(0)), reference.by_key(as_block(tensor.block(0)), kept, op)
        )


@pytest.mark.parametrize(
    ("op", "values", "position_gradient"),
    [("sum", [4, 5], 1), ("mean", [2, 5], 0.5), ("var", [1, 0], -1), ("std", [1, 0], -0.5)],
)
@pytest.mark.parametrize(("names", "kept"), [("atom", ["system"]), (["system", "atom"], ["_"])])
def test_a_map_that_mixes_empty_and_full_blocks(
    op, values, position_gradient, names, kept, flavour
):
    tensor = flavour.mixed_map()
    result = getattr(keyreduce.metatensor, f"{op}_over_samples")(tensor, names)
    assert (result.keys == tensor.keys, result.sample_names) == (True, kept)
    blocks = [as_block(block) for block in result.blocks()]
    assert [block.values.tolist() for block in blocks] == [[[values[0]]], [], [[values[1]]]]
    assert [block.keys.tolist() for block in blocks] == [[[0]], [], [[2 if names == "atom" else 0]]]
    assert [block.gradients[0].tolist() for block in blocks] == [[[position_gradient]], [], []]
    alone = getattr(keyreduce.metatensor, f"{op}_over_samples_block")(tensor.block(0), names)
    assert flavour.operations.equal_block(alone, result.block(0))


def test_bad_arguments_are_named(flavour):
    tensor, adapter = flavour.mixed_map(), keyreduce.metatensor
    with raises(ValueError, "mean_over_samples:", "system", "atom", "got 'atoms'"):
        adapter.mean_over_samples(tensor, "atoms")
    for index in (0, 1):
        with raises(ValueError, "sum_over_samples_block:", "got 'centre'"):
            adapter.sum_over_samples_block(tensor.block(index), ["atom", "centre"])
    with raises(TypeError, "tensor must be a metatensor TensorMap", "TensorBlock"):
        adapter.sum_over_samples(tensor.block(0), "atom")
    with raises(TypeError, "sample_names", "got int"):
        adapter.sum_over_samples(tensor, 0)


def test_gradients_of_gradients_are_refused_rather_than_dropped(flavour):
    block, gradient, second = (
        flavour.block([1], [name], [0]) for name in ("atom", "sample", "sample")
    )
    gradient.add_gradient("cell", second)
    block.add_gradient("cell", gradient)
    with raises(NotImplementedError, "gradients of gradients"):
        keyreduce.metatensor.sum_over_samples_block(block, "atom")


@pytest.mark.parametrize("name", ["torch", "script"])
def test_autograd_passes_through(name):
    block = Flavour(name).block([1, 3], ["atom"], [0, 1])
    block.values.requires_grad_()
    result = keyreduce.metatensor.var_over_samples_block(block, "atom")
    assert torch.autograd.grad(result.values, block.values)[0].tolist() == [[-1], [1]]


@pytest.mark.filterwarnings("error")
def test_a_read_only_numpy_array():
    block = Flavour("numpy").block([1, 3], ["atom"], [0, 1])
    block.values.flags.writeable = False
    assert keyreduce.metatensor.sum_over_samples_block(block, "atom").values.tolist() == [[4]]


@each_reduction
def test_the_functions_compile_under_torchscript(op):
    flavour = Flavour("script")
    tensor = flavour.mixed_map()
    for suffix, given, equal in (
        ("", tensor, flavour.operations.equal),
        ("_block", tensor.block(0), flavour.operations.equal_block),
    ):
        function = getattr(keyreduce.metatensor, f"{op}_over_samples{suffix}")
        scripted = saved_and_loaded(script(function))
        for names in ("atom", ["atom", "system"]):
            assert equal(scripted(given, names), function(given, names))
        with raises(torch.jit.Error, "got 'atoms'"):
            scripted(given, "atoms")


def test_importing_the_adapter_leaves_metatensors_own_functions_working():
    Flavour("script")
    printed = run_python("""
        import keyreduce.metatensor, numpy
        from metatensor.operations import block_from_array
        print(type(block_from_array(numpy.ones((2, 2))).values).__name__)
    """)
    assert printed.strip() == "ndarray"


def test_metatensor_is_optional():
    message = run_python("""
        import sys
        sys.modules["metatensor"] = None
        import keyreduce
        try:
            keyreduce.metatensor
        except ImportError as error:
            print(error)
    """)
    assert "pip install metatensor-core" in message
