"""keyreduce.scatter under TorchScript, compile, export and vmap."""

import inspect
from functools import partial

import pytest
import torch
from keyreduce import scatter
from support.assertions import assert_same
from support.scatter_calls import FUNCTIONS, random_call, run
from support.tracing import assert_opcheck_passes, each_backend, exported, saved_and_loaded, script

pytestmark = pytest.mark.no_kernels
assert_close = torch.testing.assert_close


@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_function_scripts(name):
    function = getattr(scatter, name)
    # A saved function has no default arguments.
    parameters = inspect.signature(function).parameters.values()
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    scripted = partial(saved_and_loaded(script(function)), **defaults)
    for seed in range(6):
        call = random_call(name, seed)
        backward = call.src.is_floating_point()
        assert_close(run(scripted, call, backward), run(function, call, backward))


def model(x, index, indptr):
    """Reach every operator, along the first dimension and along an inner one."""
    groups = indptr.shape[0] - 1
    return (
        scatter.scatter_mean(x.T, index, dim_size=groups),
        *scatter.scatter_max(x, index, 0, dim_size=groups),
        scatter.scatter_softmax(x, index, 0, groups),
        scatter.scatter_std(x, index, 0, dim_size=groups),
        scatter.scatter_mul(x.T, torch.stack([index, index.flip(0), index]), dim_size=groups),
        *scatter.segment_min_csr(x, indptr),
        scatter.gather_coo(scatter.segment_sum_csr(x, indptr), index),
    )


def inputs_of(rows, groups):
    indptr = torch.randint(rows + 1, (groups + 1,)).sort().values
    return torch.randn(rows, 3, requires_grad=True), torch.randint(groups, (rows,)), indptr


def check_like_eager(transformed, function, inputs):
    def with_gradient(results):
        loss = sum(one.sin().sum() for one in results if one.is_floating_point())
        return results, torch.autograd.grad(loss, inputs[0])

    assert_close(with_gradient(transformed(*inputs)), with_gradient(function(*inputs)))


@each_backend
def test_it_compiles_once_for_all_sizes(backend):
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    check_like_eager(compiled, model, inputs_of(11, 5))
    with torch.compiler.set_stance("fail_on_recompile"):
        check_like_eager(compiled, model, inputs_of(20, 7))


@pytest.mark.slow
@pytest.mark.parametrize("decompose", [False, True])
def test_it_exports(decompose):
    program = exported(model, *inputs_of(11, 5), decompose=decompose)
    for inputs in inputs_of(20, 7), inputs_of(0, 4):
        assert_close(program(*inputs), model(*inputs))


def sized_by_the_data(x, index, indptr):
    return (
        scatter.scatter_sum(x, index, 0),
        scatter.scatter_min(x, index, 0)[0],
        scatter.gather_csr(scatter.segment_mean_csr(x, indptr), indptr),
        scatter.scatter_max(x, index, 0, x.new_zeros(indptr.shape[0], 3))[0],
    )


@pytest.mark.slow
@pytest.mark.parametrize("fullgraph", [False, True])
def test_sizes_that_depend_on_the_data_compile(fullgraph):
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_scalar_outputs=fullgraph):
        compiled = torch.compile(sized_by_the_data, backend="aot_eager", fullgraph=fullgraph)
        for _ in range(2):
            check_like_eager(compiled, sized_by_the_data, inputs_of(11, 9))


@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_trace_does_not_freeze_those_sizes():
    trace = getattr(torch.jit, "trace", None) or torch.jit._trace.trace
    traced = trace(sized_by_the_data, inputs_of(11, 5), check_trace=False)
    check_like_eager(traced, sized_by_the_data, inputs_of(30, 9))


@pytest.mark.filterwarnings("error:There is a performance drop")
def test_vmap_over_gradients():
    _, index, indptr = inputs_of(11, 5)

    def loss(x):
        return sum(one.sin().sum() for one in model(x, index, indptr) if one.is_floating_point())

    batch, gradient = torch.randn(4, 11, 3), torch.func.grad(loss)
    assert_close(torch.vmap(gradient)(batch), torch.stack([gradient(x) for x in batch]))


def test_vmap_over_indices():
    x, indices = torch.arange(12.0).view(2, 6), torch.randint(3, (4, 6))

    def sums(index):
        return scatter.scatter_sum(x, index, dim_size=3)

    assert_same(torch.vmap(sums)(indices), torch.stack([sums(index) for index in indices]))


@pytest.mark.parametrize("op", ["mean", "argmax", pytest.param("max", marks=pytest.mark.slow)])
def test_opcheck_of_scatter(op, device):
    src = torch.randn(2, 9, 3, device=device, requires_grad=op != "argmax")
    index = torch.randint(4, (2, 9), device=device)
    assert_opcheck_passes(torch.ops.reduce._scatter, src, index, -2, 5, op, 0, "scatter")


def test_opcheck_of_gather(device):
    src = torch.randn(2, 4, 3, device=device, requires_grad=True)
    index = torch.randint(4, (9,), device=device)
    assert_opcheck_passes(torch.ops.reduce._gather, src, index, 1, 9, "gather")
