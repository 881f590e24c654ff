"""Every operator and every stored object of support/contracts.py, with the rest of PyTorch.

The expected values come from an ordinary eager call, which other tests compare with naive loops.
"""

import inspect
import io
import resource
from functools import partial

import keyreduce
import pytest
import torch
from support.assertions import assert_same
from support.contracts import OPERATORS, STORED, Structure
from support.inputs import PlannedModel
from support.ranks import Ranks
from support.tracing import saved_and_loaded, script
from torch._dynamo import compiled_autograd
from torch._subclasses import FakeTensorMode
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

pytestmark = pytest.mark.no_kernels
# The other functions of keyreduce.scatter call the same operators as these.
QUICK = [f"scatter.{name}" for name in ("scatter_mean", "scatter_max", "segment_sum_csr")]
each_operator = pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[pytest.mark.slow] * (name.startswith("scatter.") and name not in QUICK)
        )
        for name in OPERATORS
    ],
)
each_stored = pytest.mark.parametrize("name", STORED)
assert_close = torch.testing.assert_close
trace = getattr(torch.jit, "trace", None) or torch.jit._trace.trace


def index_of(rows):
    return torch.randperm(rows) % 3


def inputs_of(rows):
    return tuple(torch.randn(rows, 4, requires_grad=True) for _ in range(2))


def results_of(name, structure, x, w):
    results = OPERATORS[name](structure, x, w)
    return results if isinstance(results, tuple) else (results,)


def loss_of(results):
    return sum(result.sin().sum() for result in results)


def test_every_public_function_and_stored_class_has_a_row():
    public = {name: getattr(keyreduce, name) for name in keyreduce.__all__}
    for prefix in "hag", "equivariant", "scatter":
        module = getattr(keyreduce, prefix)
        public |= {f"{prefix}.{name}": getattr(module, name) for name in module.__all__}
    functions = {name for name, thing in public.items() if inspect.isfunction(thing)}
    not_operators = {"accelerate", "build_info", "export_with_gradients", "hag.build", "restore"}
    not_operators |= {"enable_torchscript", "freeze"}
    assert functions - {name.split("-")[0] for name in OPERATORS} == not_operators
    assert {name for name, thing in public.items() if hasattr(thing, "from_tensors")} == {*STORED}


@each_operator
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing(name, reentrant):
    def layers(structure, x, w):
        # The first layer needs fewer views of a graph than the second.
        first = loss_of(results_of(name, structure, x.detach(), w))
        return loss_of(results_of(name, structure, x * first.cos(), w))

    index, inputs = index_of(7), inputs_of(7)
    checkpoint(partial(layers, Structure(index)), *inputs, use_reentrant=reentrant).backward()
    expected = torch.autograd.grad(layers(Structure(index), *inputs), inputs)
    assert_close([one.grad for one in inputs], expected)


def check_compiled_backward(function, inputs, backend):
    expected = torch.autograd.grad(function(*inputs), inputs)
    loss = function(*inputs)
    with compiled_autograd._enable(torch.compile(backend=backend, fullgraph=True)):
        assert_close(torch.autograd.grad(loss, inputs), expected)


@each_operator
@pytest.mark.parametrize(
    ("backend", "sizes"),
    [("eager", [7]), pytest.param("aot_eager", [7, 9, 12], marks=pytest.mark.slow)],
)
def test_compiled_autograd(name, backend, sizes):
    torch.compiler.reset()
    for rows in sizes:
        results = partial(results_of, name, Structure(index_of(rows)))
        check_compiled_backward(lambda *xs, f=results: loss_of(f(*xs)), inputs_of(rows), backend)


@pytest.mark.parametrize("backend", ["eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_autograd_reuses_no_pass_for_another_op_or_graph(backend):
    torch.compiler.reset()
    for reduction, message in [("min", "add"), ("max", "add"), ("max", "sub"), ("max", "sub")]:
        s = Structure(index_of(7))

        def loss(x, w, s=s, reduction=reduction, message=message):
            sums = keyreduce.gspmm(s.graph, message, "sum", x, w)
            return loss_of([sums, keyreduce.by_index(x, s.index, 3, reduction)])

        check_compiled_backward(loss, inputs_of(7), backend)


@each_operator
@pytest.mark.filterwarnings("error::torch.jit.TracerWarning")
def test_a_trace_runs_at_other_sizes(name):
    def function(index, x, w):
        return results_of(name, Structure(index), x, w)

    # Sorted keys take a shorter path than others, which the trace must not keep.
    example = index_of(7).sort().values, *inputs_of(7)
    traced = saved_and_loaded(trace(function, example, check_trace=False))
    index, inputs = index_of(10), inputs_of(10)
    actual, expected = traced(index, *inputs), function(index, *inputs)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(loss_of(one), inputs) for one in (actual, expected)))


@pytest.mark.parametrize("keywords", [{}, {"dtype": torch.float64}], ids=["plain", "dtype"])
def test_a_trace_never_freezes_the_number_of_groups(keywords):
    def traced(by_index, size=lambda cells: cells.shape[0]):
        return trace(lambda x, index, cells: by_index(x, index, size(cells), **keywords), example)

    example = torch.ones(4), torch.arange(4), torch.ones(4, 3)
    later = torch.ones(3), torch.tensor([0, 1, 1]), torch.ones(2, 3)
    assert saved_and_loaded(traced(keyreduce.by_index))(*later).tolist() == [1, 2]
    assert traced(keyreduce.by_index, lambda _: 4)(*later).tolist() == [1, 2, 0, 0]
    with pytest.raises(ValueError, match=r"would freeze num_groups at 4.*Call keyreduce\.by_index"):
        traced(torch.ops.reduce.by_index)


@each_operator
@pytest.mark.parametrize("strategy", ["reverse-mode", "forward-mode"])
def test_vectorised_jacobians(name, strategy):
    function, inputs = partial(results_of, name, Structure(index_of(6))), inputs_of(6)
    jacobian = partial(torch.autograd.functional.jacobian, function, inputs)
    assert_close(
        jacobian(vectorize=True, strategy=strategy),
        jacobian(),
        check_dtype=False,
        atol=1e-4,
        rtol=1e-4,
    )


@each_operator
def test_a_result_can_be_edited_in_place(name):
    structure, inputs = Structure(index_of(7)), inputs_of(7)
    edited = [result.relu_() for result in results_of(name, structure, *inputs)]
    expected = [result.relu() for result in results_of(name, structure, *inputs)]
    assert_close(*(torch.autograd.grad(loss_of(one), inputs) for one in (edited, expected)))


def result_and_gradient(name, stored, x):
    x = x.detach().requires_grad_()
    result = STORED[name][1](stored, x)
    return result, torch.autograd.grad(result.sin().sum(), x)[0]


@pytest.mark.parametrize("name", [name for name, row in STORED.items() if row[2]])
def test_editing_what_accessors_return_changes_nothing(name):
    make, _, accessors = STORED[name]
    stored, x = make(index_of(7)), torch.randn(7, 4)
    expected = result_and_gradient(name, stored, x)
    before = [tensor.clone() for tensor in accessors(stored)]
    for tensor in accessors(stored):
        tensor.zero_()
    assert_same(accessors(stored), before)
    assert_same(result_and_gradient(name, stored, x), expected)


@pytest.fixture
def few_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, limits[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)


@each_stored
@pytest.mark.usefixtures("few_descriptors")
@pytest.mark.parametrize(("count", "rows"), [(300, 7), (64, 5000)], ids=["small", "large"])
def test_a_batch_from_a_dataloader_worker(name, count, rows):
    make, indices = STORED[name][0], [index_of(rows) for _ in range(count)]
    (batch,) = DataLoader(
        indices, count, num_workers=1, timeout=20, collate_fn=lambda some: list(map(make, some))
    )
    assert len(batch) == count
    received, expected, x = batch[-1], make(indices[-1]), torch.randn(rows, 4)
    assert_same(received.tensors(), expected.tensors())
    assert_same(result_and_gradient(name, received, x), result_and_gradient(name, expected, x))
    torch.save(received, io.BytesIO())


class Model(torch.nn.Module):
    def __init__(self, name, stored):
        super().__init__()
        self.name, self.kind = name, type(stored)
        self.layer = torch.nn.Sequential(keyreduce.Buffers(stored.tensors()))
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.register_buffer("rank", torch.tensor(torch.distributed.get_rank()))

    def forward(self, x):
        return STORED[self.name][1](self.kind.from_tensors(self.layer[0]()), x * self.weight)


def two_passes_on_a_rank(name, index, x):
    rank = torch.distributed.get_rank()
    model = Model(name, STORED[name][0](index[rank]))
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    first, second = parallel(x[rank]), parallel(x[rank])
    (first + second).sum().backward()
    listed = len(list(parallel.buffers())) - len(model.layer[0]())
    return second.tolist(), model.weight.grad.item(), model.rank.item(), listed


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    group = Ranks(2, tmp_path_factory.mktemp("ranks"))
    yield group
    group.close()


@each_stored
@pytest.mark.parametrize("rows", [(7, 7), (7, 10)], ids=["same-shapes", "other-shapes"])
def test_each_rank_of_distributed_data_parallel_keeps_its_own(name, rows, ranks):
    make, apply, _ = STORED[name]
    index, x = [index_of(n) for n in rows], [torch.randn(n, 4) for n in rows]
    weight = torch.ones((), requires_grad=True)
    expected = [apply(make(own), values * weight) for own, values in zip(index, x, strict=True)]
    (gradient,) = torch.autograd.grad(sum(one.sum() for one in expected), weight)
    for answer, result in zip(
        ranks.run(two_passes_on_a_rank, name, index, x), expected, strict=True
    ):
        assert_close(torch.tensor(answer[0]), result)
        # An ordinary buffer is still broadcast, and others still see all buffers.
        assert answer[1:] == (pytest.approx(gradient.item(), rel=1e-4), 0, 1)


def converted_on_a_rank(form):
    model = PlannedModel(torch.tensor([[1, 0, 1], [1, 1, 0]][torch.distributed.get_rank()]))
    model.weight = torch.nn.Parameter(torch.ones(()))
    x = torch.tensor([1.0, 2.0, 4.0])
    converted = {
        "scripted": lambda: script(model),
        "loaded": lambda: saved_and_loaded(script(model)),
        "loaded within another": lambda: torch.nn.Sequential(saved_and_loaded(script(model))),
        "traced": lambda: saved_and_loaded(trace(model, x)),
        "exported": lambda: torch.export.export(model, (x,)).module(),
    }[form]()
    return torch.nn.parallel.DistributedDataParallel(converted)(x).tolist()


@pytest.mark.parametrize(
    "form",
    [
        "scripted",
        "loaded",
        "loaded within another",
        "traced",
        pytest.param("exported", marks=pytest.mark.slow),
    ],
)
def test_a_converted_model_keeps_each_ranks_own_plan_too(form, ranks):
    assert ranks.run(converted_on_a_rank, form) == [[2, 5], [4, 3]]


@pytest.fixture
def pyg_data(monkeypatch):
    # torch_geometric imports two functions that newer releases of torch keep private.
    monkeypatch.setattr(torch.jit, "script", torch.jit._script.script, raising=False)
    monkeypatch.setattr(torch.jit, "trace", trace, raising=False)
    return pytest.importorskip("torch_geometric.data", reason="needs torch_geometric").Data


@each_stored
@pytest.mark.parametrize("non_blocking", [False, True])
def test_pyg_moves_it(name, non_blocking, pyg_data):
    data = pyg_data(stored=STORED[name][0](index_of(7))).to("meta", non_blocking=non_blocking)
    assert {tensor.device.type for tensor in data.stored.tensors()} == {"meta"}


def test_pyg_moves_a_block(pyg_data):
    values, keys = torch.ones(2), torch.arange(2)
    block = keyreduce.Block(values, keys, ["atom"], {"cell": keyreduce.Gradient(values, keys)})
    moved = pyg_data(block=block).to("meta").block
    parts = moved, moved.gradients["cell"]
    assert all(part.values.is_meta and part.keys.is_meta for part in parts)


each_movable = pytest.mark.parametrize("name", [*STORED, "Gradient", "Block"])


def movable(name, convert=lambda tensor: tensor):
    """Make an object of the class `name`, with each of its tensors passed through `convert`."""
    if name in STORED:
        stored = STORED[name][0](index_of(7))
        return type(stored).from_tensors([convert(tensor) for tensor in stored.tensors()])
    values, keys = convert(torch.ones(2)), convert(torch.arange(2))
    gradient = keyreduce.Gradient(values, keys)
    block = keyreduce.Block(values, keys, ["atom"], {"cell": gradient})
    return block if name == "Block" else gradient


def devices_of(thing):
    if hasattr(thing, "tensors"):
        return {str(tensor.device) for tensor in thing.tensors()}
    parts = [thing, *getattr(thing, "gradients", {}).values()]
    return {str(tensor.device) for part in parts for tensor in (part.values, part.keys)}


@each_movable
def test_pyg_moves_it_with_cuda_and_cpu_on_fake_gpus(name, pyg_data):
    mode = FakeTensorMode()
    data = pyg_data(thing=movable(name, mode.from_tensor))
    with mode:
        assert devices_of(data.cuda().thing) == {"cuda:0"}
        assert devices_of(data.cuda(1, non_blocking=True).thing) == {"cuda:1"}
        assert devices_of(data.cuda("cuda:0").thing) == {"cuda:0"}
        assert devices_of(data.cpu().thing) == {"cpu"}


@each_movable
def test_pyg_moves_it_with_cuda_and_cpu(name, gpu, pyg_data):
    data = pyg_data(thing=movable(name))
    assert devices_of(data.cuda().thing) == {str(gpu)}
    assert devices_of(data.cpu().thing) == {"cpu"}


@each_movable
def test_cuda_refuses_other_devices(name):
    with pytest.raises(ValueError, match=r"\.cuda: device must be a CUDA device, got cpu"):
        movable(name).cuda("cpu")
    with pytest.raises(TypeError, match=r"\.cuda: device must be a device, got dtype"):
        movable(name).cuda(torch.float32)
