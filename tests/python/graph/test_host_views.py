"""The CPU builds and filters views with loops of its own, which must agree with the primitives."""

import keyreduce
import pytest
import torch
from keyreduce import SparseGraph
from support.assertions import assert_same, raises
from support.graphs import FORMATS, KINDS, random_edges
from support.processes import run_python
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

pytestmark = pytest.mark.large


class Primitives(TorchDispatchMode):
    """Under any dispatch mode, graphs are built from the primitives."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return function(*args, **kwargs or {})


def expected_view(keys, groups, columns):
    order = keys.argsort(stable=True)
    offsets = torch.searchsorted(keys[order], torch.arange(groups + 1))
    return [offsets, order, *(column[order] for column in columns)]


def check_views(graph, edges, partitions):
    """Compare every view with a stable sort. The positions are from torch_ops/graph/graph.hpp."""
    tensors = [tensor.long() for tensor in graph.tensors()]
    ids, sizes = [edges.src, edges.dst, edges.type], [*edges.size, edges.num_types]
    for axis in range(3):
        own, offsets, order, *others = tensors[5 + 5 * axis : 10 + 5 * axis]
        columns = [ids[(axis + 1) % 3], ids[(axis + 2) % 3]]
        if order.dim() == 2:
            order, others = torch.arange(len(order)), columns
        assert_same(own, ids[axis])
        assert_same([offsets, order, *others], expected_view(ids[axis], sizes[axis], columns))
        if axis < 2 and partitions > 1:
            keys = ids[1 - axis] // -(-sizes[1 - axis] // partitions) * sizes[axis] + ids[axis]
            expected = expected_view(keys, partitions * sizes[axis], columns)
            assert_same(tensors[21 + 4 * axis : 25 + 4 * axis], expected)


def check_building_and_selecting(edges, form="coo", id_type=torch.int64, partitions=3):
    graph = edges.graph(form, id_type).with_schedule(None, partitions).prepare()
    check_views(graph, edges, partitions)
    for share in (0.95, 0.5, 0.02):
        mask = torch.rand(len(edges.src)) < share
        check_views(graph.select_edges(mask), edges.selected(mask), partitions)


@pytest.fixture(params=[1, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"no_edges", "no_nodes"}))
@pytest.mark.parametrize("id_type", [torch.int32, torch.int64], ids=str)
def test_small_graphs(form, kind, id_type):
    check_building_and_selecting(KINDS[kind]().listed_as(form), form, id_type)


# A sort has a second pass from 513 groups and 32,769 edges on. That pass takes 16 bits at most,
# which 300,000 groups in three buckets would exceed.
@pytest.mark.parametrize(
    ("sources", "destinations", "count", "partitions"),
    [
        (512, 513, 32769, 32),
        (513, 4096, 32768, 7),
        (300_000, 4097, 40_000, 2),
        (33, 700, 70_001, 5),
    ],
)
@pytest.mark.usefixtures("threads")
def test_both_sides_of_the_second_pass(sources, destinations, count, partitions):
    edges = random_edges(sources, destinations, count, 600)
    check_building_and_selecting(edges, partitions=partitions)


@pytest.mark.usefixtures("threads")
def test_a_hub_and_long_runs_of_isolated_nodes():
    edges = random_edges(3000, 3000, 60_000)
    hub = torch.where(torch.rand(60_000) < 0.8, 1500, edges.dst // 1000 * 1000 + 1)
    check_building_and_selecting(edges._replace(dst=hub), id_type=torch.int32)


@pytest.mark.parametrize("count", [1, 31, 32, 33, 64, 2048, 2049, 8192, 8193])
def test_the_ends_of_words_and_blocks(count):
    edges = random_edges(40, 30, count)
    check_building_and_selecting(edges)
    graph = edges.graph().prepare()
    for mask in (torch.ones(count, dtype=torch.bool), torch.zeros(count, dtype=torch.bool)):
        check_views(graph.select_edges(mask), edges.selected(mask), 1)


def test_the_primitives_give_the_same_views_and_only_a_mode_needs_them():
    edges, mask = random_edges(9, 6, 40), torch.rand(40) < 0.5

    def names():
        with profile(activities=[ProfilerActivity.CPU]) as profiler:
            graph = edges.graph().prepare()
            selected = graph.select_edges(mask)
        check_views(graph, edges, 1)
        check_views(selected, edges.selected(mask), 1)
        return {event.name for event in profiler.events()} & {
            "reduce::_group_index",
            "aten::cumsum",
        }

    assert not names()
    with Primitives():
        assert len(names()) == 2


def test_stored_tensors_of_any_integer_type_or_stride():
    edges, mask = random_edges(9, 6, 200), (torch.rand(200, 2) < 0.5)[:, 0]
    tensors = edges.graph().with_schedule(None, 2).prepare().tensors()
    for change in (torch.Tensor.long, torch.Tensor.int, lambda x: torch.stack([x, x], -1)[..., 0]):
        graph = SparseGraph.from_tensors([change(tensor) for tensor in tensors])
        check_views(graph.select_edges(mask), edges.selected(mask), 2)
        check_views(graph.with_schedule(None, 4).prepare(), edges, 4)


@pytest.mark.parametrize(
    ("position", "value", "kind", "fragment"),
    [
        (7, 40, IndexError, "stored order"),
        (7, -1, IndexError, "stored order"),
        (11, 41, IndexError, "stored offsets"),
        (12, 0, ValueError, "repeats an edge"),
    ],
)
def test_selecting_from_a_damaged_graph_is_refused(position, value, kind, fragment):
    graph = random_edges(9, 6, 40).graph().prepare()
    graph.tensors()[position][1:4] = value
    with raises(kind, "damaged", fragment):
        graph.select_edges(torch.arange(40) == 0)


def test_sorting_damaged_ids_is_refused():
    graph = random_edges(9, 6, 40).graph()
    graph.tensors()[10][3] = 6
    with raises(IndexError, "stored ids", "[0, 6)", "got 6"):
        graph.prepare()


@pytest.mark.parametrize("isa", ["baseline", "avx2"])
def test_selecting_with_other_instruction_sets(isa):
    if isa == "avx2" and keyreduce.build_info().cpu_instruction_set not in ("avx2", "avx512"):
        pytest.skip("this processor has no AVX2")
    source = """
import keyreduce, torch
torch.manual_seed(0)
ids, mask = torch.randint(50, (3, 5000)), torch.rand(5000) < 0.6
def build(ids):
    return keyreduce.SparseGraph.from_edge_index(ids[:2], 50, ids[2]).prepare()
pairs = zip(build(ids).select_edges(mask).tensors(), build(ids[:, mask]).tensors())
print(all(got.equal(expected) for got, expected in pairs))
"""
    assert run_python(source, KEYREDUCE_CPU_ISA=isa).split() == ["True"]
