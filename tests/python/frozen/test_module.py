"""`PotentialModule`, beside the evaluator's own results for the stored potential."""

import copy
import io
import pickle
from concurrent.futures import ThreadPoolExecutor

import keyreduce
import numpy as np
import pytest
import torch
from keyreduce import Potential, PotentialModule
from support.frozen import STORED, STRUCTURES, compute, edited, stored, water
from support.tracing import assert_opcheck_passes, each_backend, exported, saved_and_loaded, script

pytestmark = pytest.mark.no_kernels


@pytest.fixture(scope="module")
def module():
    return PotentialModule(stored("float64"))


def graph_of(*structures, reach=4.6):
    """Return the inputs for a batch. The edges are shuffled, and some are beyond the cutoff."""
    from ase.neighborlist import neighbor_list

    numbers, indices, vectors = [], [], []
    for atoms in structures:
        centres, neighbours, own = neighbor_list("ijD", atoms, reach)
        indices.append(np.stack([neighbours, centres]) + len(numbers))
        vectors.append(own)
        numbers += atoms.numbers.tolist()
    index, vectors = torch.tensor(np.hstack(indices)), torch.tensor(np.vstack(vectors))
    order = torch.randperm(len(vectors))
    return torch.tensor(numbers), index[:, order], vectors[order]


def results_of(module, graph, upstream=None):
    """Return the energies, and the gradient by the vectors."""
    vectors = graph[2].detach().requires_grad_()
    energies = module(*graph[:2], vectors)
    upstream = torch.ones_like(energies) if upstream is None else upstream
    return energies.detach(), torch.autograd.grad(energies, vectors, upstream)[0]


@pytest.mark.parametrize("name", STRUCTURES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_it_gives_the_energies_forces_and_virials_of_the_potential(name, dtype):
    atoms, potential = STRUCTURES[name](), stored(dtype)
    expected, graph = compute(potential, atoms), graph_of(atoms)
    energies, gradient = results_of(PotentialModule(potential), graph)
    (neighbours, centres), count = graph[1], len(atoms)
    forces = keyreduce.by_index(gradient, centres, count)
    forces -= keyreduce.by_index(gradient, neighbours, count)
    virials = -keyreduce.by_index(graph[2][:, :, None] * gradient[:, None], neighbours, count)
    share = 1e-4 if dtype == "float32" else 1e-11
    margin = share * max(np.abs(expected.virials).max(), 1)
    np.testing.assert_allclose(energies, expected.energies, rtol=1e-14, atol=margin)
    np.testing.assert_allclose(forces, expected.forces, rtol=0, atol=margin)
    np.testing.assert_allclose(virials, expected.virials, rtol=0, atol=margin)


@pytest.mark.parametrize("weights", ["each atom", "each system", "one atom"])
def test_any_upstream_gradient_agrees_with_finite_differences(weights, module):
    numbers, index, vectors = graph = graph_of(water(7), STRUCTURES["squeezed"]())
    upstream = {
        "each atom": torch.randn(25),
        "each system": torch.tensor([-2.0] * 21 + [0.5] * 4),
        "one atom": torch.eye(25)[22],
    }[weights].double()
    _, gradient = results_of(module, graph, upstream)
    for _ in range(3):
        step = 1e-5 * torch.randn_like(vectors)
        change = module(numbers, index, vectors + step) - module(numbers, index, vectors - step)
        assert abs(change @ upstream) > 1e-6
        assert abs(change @ upstream / 2 - (gradient * step).sum()) < 1e-10


def test_only_different_weights_within_a_system_run_the_evaluator_again(module):
    """The backward pass gets a file that it cannot load, so it fails if it needs the evaluator."""
    graph = graph_of(water(2), water(1))
    _, unweighted = results_of(module, graph)
    arguments = module.file[:0], *graph, True
    by_system = torch.tensor([3.0] * 6 + [5.0] * 3, dtype=torch.float64)
    _, gradient = torch.ops.reduce._potential(*arguments, by_system, unweighted)
    torch.testing.assert_close(gradient, by_system[graph[1][1], None] * unweighted)
    with pytest.raises(ValueError, match="file"):
        torch.ops.reduce._potential(*arguments, torch.arange(9.0), unweighted)
    vectors = graph[2].requires_grad_()
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda _: None):
        module(*graph[:2], vectors)
    assert torch.equal(saved[-1], unweighted)


def test_edges_beyond_the_cutoff_count_for_nothing(module):
    numbers, index, vectors = graph = graph_of(water(8), reach=6)
    near = vectors.norm(dim=1) < module.cutoff
    energies, gradient = results_of(module, graph)
    expected = results_of(module, (numbers, index[:, near], vectors[near]))
    assert torch.equal(energies, expected[0])
    assert torch.equal(gradient[near], expected[1])
    assert not near.all()
    assert not gradient[~near].any()


def test_other_types_and_layouts(module):
    numbers, index, vectors = graph = graph_of(water(3))
    expected = results_of(module, graph)
    odd = numbers.to(torch.uint8), index.int().T.contiguous().T, vectors.T.contiguous().T.float()
    actual = results_of(copy.deepcopy(module).float(), odd)
    assert [one.dtype for one in actual] == [torch.float32] * 2
    torch.testing.assert_close(actual, [one.float() for one in expected], rtol=1e-5, atol=1e-4)
    with torch.inference_mode():
        assert torch.equal(PotentialModule(stored("float64"))(*graph), expected[0])
    assert module(numbers[:0], index[:, :0], vectors[:0]).shape == (0,)


def test_the_bits_do_not_depend_on_threads_or_on_other_live_graphs(module):
    graphs = [graph_of(water(count)) for count in (30, 9, 17, 30)]
    upstreams = [torch.randn(len(graph[0])).double() for graph in graphs]
    torch.set_num_threads(1)
    expected = [results_of(module, *pair)[1] for pair in zip(graphs, upstreams, strict=True)]
    torch.set_num_threads(3)
    with ThreadPoolExecutor(4) as pool:
        inputs = [graph[2].requires_grad_() for graph in graphs]
        energies = list(pool.map(lambda graph: module(*graph), graphs))
        actual = pool.map(lambda *one: torch.autograd.grad(*one)[0], energies, inputs, upstreams)
        assert all(map(torch.equal, actual, expected))


def test_potentials_that_differ_only_in_their_weights_stay_apart(module):
    def shifted(description, tensors):
        description.update(dtype="float64")
        tensors[description["energy"]["shifts"]] += 1

    other, graph = (
        PotentialModule(Potential(edited(STORED.read_bytes(), shifted))),
        graph_of(water(1)),
    )
    torch.testing.assert_close(other(*graph) - module(*graph), torch.ones(3).double())
    other.file.data.copy_(module.file)
    assert torch.equal(other(*graph), module(*graph))


def test_it_is_stored_and_loaded(module):
    graph = graph_of(water(2))
    other = PotentialModule(Potential.load(STORED))
    other.cutoff = 0.0
    other.load_state_dict(module.state_dict())
    for one in other, pickle.loads(pickle.dumps(module)):
        assert (one.cutoff, one.interaction_range, one.elements) == (4, 16, [1, 6, 8, 14])
        assert torch.equal(one(*graph), module(*graph))


def assert_same_results(program, module):
    for graph in graph_of(water(3)), graph_of(water(5)):
        for upstream in None, torch.randn(len(graph[0])).double():
            actual, expected = (results_of(one, graph, upstream) for one in (program, module))
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-12)


def test_it_scripts(module):
    program = saved_and_loaded(script(module))
    assert (program.cutoff, program.elements) == (module.cutoff, module.elements)
    assert_same_results(program, module)


@each_backend
def test_it_compiles(backend, module):
    assert_same_results(
        torch.compile(module, backend=backend, fullgraph=True, dynamic=True), module
    )


@pytest.mark.parametrize("decompose", [False, True])
def test_it_exports(decompose, module):
    def by_rows(numbers, pairs, vectors):
        return module(numbers, pairs.T, vectors)

    numbers, index, vectors = graph_of(water(2))
    program = exported(by_rows, numbers, index.T.contiguous(), vectors, decompose=decompose)
    assert_same_results(lambda z, edges, d: program(z, edges.T.contiguous(), d), module)


@pytest.mark.slow
def test_it_becomes_a_package_with_its_gradient(module):
    free = torch.export.Dim.DYNAMIC
    program = keyreduce.export_with_gradients(
        module, graph_of(water(2)), wrt=[2], dynamic_shapes=({0: free}, {1: free}, {0: free})
    )
    file = io.BytesIO()
    torch._inductor.aoti_compile_and_package(program, package_path=file)
    graph = [one.contiguous() for one in graph_of(water(5))]
    actual = torch._inductor.aoti_load_package(file)(*graph)
    torch.testing.assert_close(tuple(actual), results_of(module, graph))


def test_opcheck(module):
    numbers, index, vectors = graph_of(water(1))
    assert_opcheck_passes(
        torch.ops.reduce.potential, module.file, numbers, index, vectors.requires_grad_()
    )


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_the_jacobian_of_torch_func(module):
    numbers, index, vectors = graph = graph_of(water(1))
    jacobian = torch.func.jacrev(lambda one: module(numbers, index, one))(vectors)
    rows = [results_of(module, graph, row)[1] for row in torch.eye(3).double()]
    torch.testing.assert_close(jacobian, torch.stack(rows))


def test_other_derivatives_point_to_accelerate(module):
    numbers, index, vectors = graph_of(water(1))
    energy = module(numbers, index, vectors.requires_grad_()).sum()
    (gradient,) = torch.autograd.grad(energy, vectors, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"no second derivative.*keyreduce\.accelerate"):
        gradient.square().sum().backward()
    with pytest.raises(NotImplementedError, match=r"forward mode.*keyreduce\.accelerate"):
        torch.func.jvp(lambda one: module(numbers, index, one), (vectors,), (vectors,))


@pytest.mark.parametrize(
    ("position", "edit", "error", "message"),
    [
        (0, lambda z: z + 20, ValueError, "element|atomic number"),
        (0, lambda z: z + 2**32, ValueError, "atomic numbers, got 4294967304"),
        (0, lambda z: z.double(), TypeError, "numbers must hold integers"),
        (0, lambda z: z[:, None], ValueError, r"numbers must have the shape \[atoms\]"),
        (0, lambda z: z[:2], ValueError, "names the atom 2, but there are 2"),
        (1, lambda index: index - 1, ValueError, "names the atom -1"),
        (1, lambda index: index.T, ValueError, r"shape \[2, edges\]"),
        (2, lambda d: d[1:], ValueError, r"shape \[edges, 3\]"),
        (2, lambda d: d.half(), TypeError, "float32 or float64"),
        (2, lambda d: d * torch.nan, ValueError, "must be finite"),
        (2, lambda d: d * 0, ValueError, "at the same place"),
    ],
)
def test_bad_input(position, edit, error, message, module):
    graph = list(graph_of(water(1)))
    graph[position] = edit(graph[position])
    with pytest.raises(error, match=f"keyreduce.PotentialModule: .*({message})"):
        module(*graph)


def test_it_takes_only_a_potential():
    with pytest.raises(TypeError, match="potential must be a Potential, got PosixPath"):
        PotentialModule(STORED)
