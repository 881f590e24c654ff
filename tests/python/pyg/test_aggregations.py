"""The aggregations equal PyG's own, alone and as the `aggr=` of its layers."""

import pytest
import torch
from support.pyg import assert_same, geometric, ours, small_batch, theirs, trained, twins
from support.tracing import script

pytestmark = pytest.mark.no_kernels
WIDTH = 4
DEGREES = torch.tensor([1, 4, 3, 2])
SIZES = {"in_channels": WIDTH, "out_channels": WIDTH}
BUILDERS = {
    **{
        name: lambda p, name=name: getattr(p, f"{name}Aggregation")()
        for name in ["Sum", "Mean", "Min", "Max", "Mul", "Var", "Std", "Softmax"]
    },
    "semi-var": lambda p: p.VarAggregation(semi_grad=True),
    "semi-std": lambda p: p.StdAggregation(semi_grad=True),
    "semi-softmax": lambda p: p.SoftmaxAggregation(t=0.5, semi_grad=True),
    "learned-softmax": lambda p: p.SoftmaxAggregation(learn=True),
    "power-mean": lambda p: p.PowerMeanAggregation(p=2.0, learn=True),
    "multi": lambda p: p.MultiAggregation(["mean", "min", "max", "std", "add", "var", "max"]),
    "mixed": lambda p: p.MultiAggregation(
        ["softmax", "mul", p.StdAggregation()], [{"learn": True}, {}, {}], "proj", SIZES
    ),
    "scaled": lambda p: p.DegreeScalerAggregation(
        ["mean", "std"], ["identity", "attenuation"], DEGREES, train_norm=True
    ),
    "one-scaled": lambda p: p.DegreeScalerAggregation("max", "linear", DEGREES),
}
each = pytest.mark.parametrize("name", BUILDERS)
# Groups 1 and 5 are empty.
INDEX = torch.tensor([4, 0, 2, 0, 3, 4, 4, 2, 0])
PTR = torch.tensor([0, 3, 3, 5, 6, 9, 9])


def test_every_aggregation_is_tested():
    tested = {type(build(ours)).__name__ for build in BUILDERS.values()}
    assert tested == {name for name in ours.__all__ if name.endswith("Aggregation")}


@each
@pytest.mark.parametrize(("shape", "dim"), [((9, WIDTH), -2), ((2, 9, WIDTH), 1), ((9, 2, 4), 0)])
def test_by_index(name, shape, dim):
    pair = twins(BUILDERS[name])
    assert_same(*pair, [trained(*shape), INDEX, None, 6, dim])
    assert_same(*pair, [trained(*shape), INDEX, None, None, dim])


@each
def test_by_offsets_and_without_groups(name):
    pair, x = twins(BUILDERS[name]), trained(9, WIDTH)
    assert_same(*pair, [x])
    index = INDEX.sort().values
    assert_same(*pair, [x, index, None, 6], [x, geometric.Index(index), PTR])
    if name not in ("Mul", "mixed", "scaled", "one-scaled"):  # PyG requires an index for those.
        assert_same(*pair, [x, index, None, 6], [x, None, PTR])


@each
def test_no_rows(name):
    assert_same(*twins(BUILDERS[name]), [trained(0, WIDTH), INDEX[:0], None, 3])


@each
def test_in_a_layer(name):
    class Layer(theirs.MessagePassing):
        def forward(self, x, edge_index):
            return self.propagate(edge_index, x=x)

        def message(self, x_i, x_j):
            return x_j * x_i.cos()

    edge_index, nodes = small_batch()
    pair = twins(lambda package: Layer(aggr=BUILDERS[name](package)))
    assert_same(*pair, [trained(nodes, WIDTH), edge_index])


@each
def test_scripted(name):
    mine, original = twins(BUILDERS[name])
    scripted = script(mine)
    for dim_size in (6, None):
        assert_same(scripted, original, [trained(9, WIDTH), INDEX, None, dim_size])


@pytest.mark.parametrize("name", ["Std", "multi", "mixed", "scaled"])
@pytest.mark.parametrize("shape", [(9, WIDTH), (9, 2, WIDTH)])
def test_a_hook_on_each_part(name, shape):
    def doubled(module, inputs, output):
        return [2 * one for one in output] if isinstance(output, list) else 2 * output

    for part, _ in BUILDERS[name](theirs).named_modules():
        if name == "mixed" and part.startswith(("aggrs.2", "fused_aggr")):
            continue  # PyG itself skips an instance of its own class, and calls one of any other.
        pair = twins(BUILDERS[name])
        for module in pair:
            module.get_submodule(part).register_forward_hook(doubled)
        assert_same(*pair, [trained(*shape), INDEX, None, 6, 0])


@pytest.mark.parametrize("name", ["Max", "multi"])
def test_in_sage(name):
    edge_index, nodes = small_batch()
    pair = twins(lambda package: theirs.SAGEConv(WIDTH, 3, aggr=BUILDERS[name](package)))
    assert_same(*pair, [trained(nodes, WIDTH), edge_index], order=2)


@each
def test_the_work_is_not_left_to_torch(name):
    """Only PyG's count of the degrees may scatter, and that has a single column."""
    with torch.autograd.profiler.profile(record_shapes=True) as profiler:
        BUILDERS[name](ours)(torch.randn(9, WIDTH), INDEX)
    events = profiler.function_events
    assert any(event.name.startswith("reduce::") for event in events)
    scatters = [event for event in events if event.name.startswith("aten::scatter")]
    assert not any([9, WIDTH] in event.input_shapes for event in scatters)


@pytest.mark.parametrize("name", ["Sum", "Mean", "Max", "Mul", "Var"])
def test_integers(name):
    x = torch.randint(-3, 4, (9, WIDTH), dtype=torch.int32)
    torch.testing.assert_close(*(BUILDERS[name](package)(x, INDEX) for package in (ours, theirs)))


def test_a_maximum_of_zero_keeps_its_whole_gradient():
    x = torch.tensor([[0.0], [-1.0]], requires_grad=True)
    ours.MaxAggregation()(x).backward()
    assert x.grad.tolist() == [[1], [0]]


def test_a_variance_far_from_zero():
    x = torch.tensor([[1e4], [1e4 + 1]])
    assert ours.VarAggregation()(x).item() == 0.25


@pytest.mark.parametrize("name", ["Sum", "Softmax", "multi"])
def test_bad_groups_are_errors(name):
    aggregation, x = BUILDERS[name](ours), torch.ones(2, WIDTH)
    with pytest.raises(ValueError, match="dim_size"):
        aggregation(x, torch.tensor([0, 2]), dim_size=2)
    with pytest.raises(IndexError, match="-1"):
        aggregation(x, torch.tensor([0, -1]), dim_size=2)
    with pytest.raises(ValueError, match="rows"):
        aggregation(x, ptr=torch.tensor([0, 1]))
