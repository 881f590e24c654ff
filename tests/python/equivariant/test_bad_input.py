"""Bad arguments and damaged tables give an error that names them, and never a crash."""

import contextlib

import pytest
import torch
from keyreduce import SparseGraph
from keyreduce.equivariant import (
    Polynomial,
    RadialTable,
    TensorProduct,
    contract,
    convolve,
    convolve_radial,
)
from support.assertions import raises
from support.equivariant import Contraction, Convolution, small_table, table_of, wavy

GOOD = table_of([(2, 3)], [1, 3], [(2, 3), (4, 1)], [(0, 0, 0)])


@pytest.mark.parametrize(
    ("changes", "kind", "fragments"),
    [
        ({"paths": [(1, 0, 0)]}, IndexError, ["paths[0]", "1 node_blocks", "got block 1"]),
        ({"paths": [(0, -1, 0)]}, IndexError, ["paths[0]", "2 edge_blocks", "got block -1"]),
        ({"paths": [(0, 0, 2)]}, IndexError, ["paths[0]", "2 out_blocks"]),
        (
            {"paths": [(0, 1, 1)]},
            ValueError,
            ["paths[0]", "equal channels", "2 in node_blocks[0] and 4"],
        ),
        ({"paths": [(0, 0)]}, TypeError, ["paths must be a list of tuples of 3 integers"]),
        ({"paths": []}, ValueError, ["coefficients", "each of the 0 paths, got 1"]),
        ({"node_blocks": [(2, -3)]}, ValueError, ["node_blocks[0]", "negative", "-3"]),
        (
            {"node_blocks": [2, 3]},
            TypeError,
            ["node_blocks must be a list of tuples of 2 integers"],
        ),
        ({"out_blocks": [(2**40, 2**40)]}, ValueError, ["out_blocks", "2**24"]),
        ({"edge_blocks": [2**70]}, ValueError, ["edge_blocks must fit in int64"]),
        (
            {"coefficients": [torch.ones(3, 3)]},
            ValueError,
            ["coefficients[0]", "[3, 1, 3]", "got [3, 3]"],
        ),
        (
            {"coefficients": [torch.full((3, 1, 3), torch.nan)]},
            ValueError,
            ["coefficients[0]", "finite"],
        ),
        ({"coefficients": [torch.ones(3, 1, 3) * 1j]}, TypeError, ["coefficients[0]", "complex64"]),
        ({"layout": "e3nn"}, ValueError, ["layout", "'mul_ir', 'ir_mul'", "'e3nn'"]),
    ],
)
def test_a_bad_product(changes, kind, fragments):
    with raises(kind, "equivariant.TensorProduct", *fragments):
        TensorProduct(*GOOD._replace(**changes))


@pytest.mark.parametrize(
    ("position", "name"), list(enumerate(["node_features", "edge_attributes", "weights"]))
)
@pytest.mark.parametrize(
    ("change", "kind", "fragment"),
    [
        (lambda x: x[:, 1:], ValueError, "must have the shape"),
        (lambda x: x[1:], ValueError, "must have the shape"),
        (lambda x: x[..., None], ValueError, "must have the shape"),
        (lambda x: x.long(), TypeError, "got int64"),
        (lambda x: x.float(), TypeError, "float32"),
        (lambda x: x.to_sparse(), TypeError, "dense"),
        (lambda x: x.tolist(), TypeError, "must be a tensor"),
    ],
)
def test_a_bad_input_of_a_convolution(position, name, change, kind, fragment):
    case = Convolution(GOOD)
    inputs = [change(one) if i == position else one for i, one in enumerate(case.inputs())]
    with raises(kind, "equivariant.convolve", name, fragment):
        case.ours(*inputs)


def test_the_error_gives_the_expected_width():
    case = Convolution(GOOD)
    x, y, w = case.inputs()
    with raises(ValueError, "[sources, columns of node_blocks] = [4, 6], got [4, 5]"):
        case.ours(x[:, 1:], y, w)
    with raises(ValueError, "graph must have an edge_type for per_type"):
        convolve(case.graph, case.product, x, y, w, per_type=True)
    with raises(TypeError, "product must be a TensorProduct, got SparseGraph"):
        convolve(case.graph, case.graph, x, y, w)
    with raises(TypeError, "module must be an e3nn.o3.TensorProduct, got Linear"):
        TensorProduct.from_e3nn(torch.nn.Linear(1, 1))


@pytest.mark.parametrize(
    ("coefficients", "fragments"),
    [
        ([], ["empty list"]),
        ([torch.ones(2, 3)], ["coefficients[0]", "1 to 8 times", "[2, 3]"]),
        ([torch.ones([1] * 11)], ["coefficients[0]", "1 to 8 times"]),
        ([torch.ones(2, 3, 4, 1)], ["coefficients[0]", "[2, 3, 3, 1]", "got [2, 3, 4, 1]"]),
        ([torch.ones(2, 3, 1), torch.ones(1, 3, 1)], ["coefficients[1]", "[2, 3, 1]"]),
        ([torch.full((1, 1, 1), torch.inf)], ["finite"]),
    ],
)
def test_a_bad_polynomial(coefficients, fragments):
    with raises(ValueError, "equivariant.Polynomial", *fragments):
        Polynomial(coefficients)


def test_bad_inputs_of_a_contraction():
    case = Contraction()
    (x, w), polynomial, species = case.inputs(), case.polynomial, case.species
    with raises(
        ValueError, "features", "[nodes, channels, in components] = [4, 2, 3], got [4, 2, 2]"
    ):
        contract(polynomial, x[..., 1:], w, species)
    with raises(ValueError, "features", "got [4]"):
        contract(polynomial, x[:, 0, 0], w, species)
    with raises(ValueError, "weights", "[species, all paths, channels] = [3, 5, 2], got [3, 2, 5]"):
        contract(polynomial, x, w.mT, species)
    with raises(ValueError, "species must have 4 rows"):
        contract(polynomial, x, w, species[1:])
    with raises(TypeError, "species must be int32"):
        contract(polynomial, x, w, species.float())


@pytest.mark.host_errors
@pytest.mark.parametrize("bad", [3, -1])
def test_a_species_out_of_range(bad):
    case = Contraction()
    case.species[2] = bad
    with raises(IndexError, f"contract: species must lie in [0, 3), got {bad} at position 2"):
        case.ours(*case.inputs())


def stored_objects():
    """Give each kind of stored object, with a call that reads all of it."""
    case, other = Convolution(small_table(), types=[0, 1, 2, 0, 1, 2, 0]), Contraction()
    (x, y, w), table = case.inputs(), RadialTable.fit(wavy(8, 4), 0, 1, 0.1)
    distances = torch.rand(7, dtype=torch.float64, requires_grad=True)
    return {
        "TensorProduct": (case.product, lambda one: convolve(case.graph, one, x, y, w, True)),
        "SparseGraph": (
            case.graph.prepare(),
            lambda one: convolve(one, case.product, x, y, w, True),
        ),
        "Polynomial": (other.polynomial, lambda one: contract(one, *other.inputs(), other.species)),
        "RadialTable": (
            table,
            lambda one: convolve_radial(case.graph, case.product, x, y, distances, one),
        ),
    }


@pytest.mark.host_errors
@pytest.mark.parametrize(
    ("name", "position"),
    [
        ("TensorProduct", 6),
        ("TensorProduct", 9),
        ("TensorProduct", 10),
        ("Polynomial", 5),
        ("Polynomial", 6),
        ("Polynomial", 7),
    ],
)
def test_a_damaged_table(name, position):
    stored, call = stored_objects()[name]
    stored.tensors()[position][-1, 0] = 1000
    with raises(ValueError, f"equivariant.{name}", "is damaged"):
        call(stored)


@pytest.mark.parametrize("name", ["TensorProduct", "Polynomial", "RadialTable"])
def test_a_list_that_is_not_the_stored_form(name):
    stored, _ = stored_objects()[name]
    tensors, load = stored.tensors(), type(stored).from_tensors
    with raises(ValueError, name, "marker"):
        load(SparseGraph.from_edge_index(torch.zeros(2, 1).long(), 1).tensors())
    with raises(ValueError, name, f"the {len(tensors)} that tensors() gave"):
        load(tensors[:-1])
    with raises(ValueError, name, "format version 1, got version 2"):
        load([tensors[0].new_empty(0, tensors[0].shape[1], 2), *tensors[1:]])
    for position in range(1, len(tensors)):
        with raises(ValueError, name, f"tensor {position} does not fit"):
            load([one.float() if i == position else one for i, one in enumerate(tensors)])


@pytest.mark.host_errors
@pytest.mark.parametrize("name", ["TensorProduct", "SparseGraph", "Polynomial", "RadialTable"])
def test_random_damage_gives_a_result_or_an_error(name):
    stored, call = stored_objects()[name]
    values, finished = [-1, 0, 1, 2, 3, 7, 2**24, 2**31 - 1, -(2**31)], 0
    for _ in range(400):
        tensors = [tensor.clone() for tensor in stored.tensors()]
        position = int(torch.randint(1, len(tensors), ()))
        if (tensor := tensors[position]).numel() > 0 and torch.rand(()) < 0.9:
            tensor.view(-1)[torch.randint(tensor.numel(), ())] = values[
                torch.randint(len(values), ())
            ]
        else:
            tensors[position] = (
                torch.cat([tensor, tensor[:1]]) if torch.rand(()) < 0.5 else tensor[1:]
            )
        with contextlib.suppress(ValueError, IndexError):
            call(type(stored).from_tensors(tensors)).sum().backward()
            finished += 1
    assert 0 < finished < 400
