"""Every operator from several threads at once, and in workers that were forked after it ran."""

import threading
from concurrent.futures import ThreadPoolExecutor

import keyreduce
import pytest
import torch
from support.assertions import assert_same
from support.graphs import random_edges
from support.scriptable_calls import all_together, arguments

pytestmark = pytest.mark.large


class Work(torch.utils.data.Dataset):
    """Each item is large enough for parallel kernels, and uses one shared plan, graph and HAG."""

    def __init__(self, backward):
        self.backward = backward
        torch.manual_seed(0)
        self.problems = [arguments(30_000 + 1000 * item) for item in range(4)]
        edges = random_edges(300, 300, 70_000)
        self.plan = keyreduce.Plan(edges.dst, 0)
        # This graph has yet to build its views and partitions.
        self.graph = edges.graph().with_schedule(16, 2)
        self.hag = keyreduce.hag.build(edges.selected(slice(8000)).graph(), always=True)
        self.x, self.weights = edges.features("u", 80), edges.features("e")

    def __len__(self):
        return len(self.problems)

    def __getitem__(self, item):
        x, index = self.problems[item]
        results = [
            keyreduce.gspmm(self.graph, "mul", "max" if item % 2 else "sum", self.x, self.weights),
            keyreduce.hag.aggregate(self.hag, self.x),
            self.plan.reduce(self.weights, "std")[0],
        ]
        if self.backward:
            results += torch.autograd.grad(results, [self.x, self.weights], results)
        return [one.detach() for one in results], all_together(x, index)


def assert_all_items(results, backward):
    work = Work(backward)
    for item, (exact, summed) in enumerate(results):
        expected = work[item % len(work)]
        assert_same(exact, expected[0])
        # These pass through torch's own sums, whose bits depend on the thread count.
        torch.testing.assert_close(summed, expected[1])


def test_threads_share_a_plan_a_graph_and_a_hag():
    work, together = Work(backward=True), threading.Barrier(4)

    def run(turn):
        together.wait(120)
        return work[turn % len(work)]

    with ThreadPoolExecutor(4) as pool:
        assert_all_items(list(pool.map(run, range(8))), backward=True)


def test_forked_workers_after_the_parent_used_its_threads():
    # torch refuses a backward pass in a fork, once its autograd has started threads.
    work = Work(backward=False)
    work[0]
    loader = torch.utils.data.DataLoader(
        work, batch_size=None, num_workers=2, multiprocessing_context="fork", timeout=120
    )
    results = list(loader)
    assert len(results) == len(work)
    assert_all_items(results, backward=False)
