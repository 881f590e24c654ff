"""The graph operators on the CPU, each beside its peers."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import keyreduce
import torch
from harness import chart
from harness.measure import Reducer, peak_bytes, race, seconds_of
from harness.report import OURS, Target, check_answers, compare, verdict

from graph import contenders as who
from graph.peer_client import peers
from graph.workloads import Load, large, real, real_and, with_features

MM, BAG, GATHER, SAMPLED = "sparse.mm", "embedding_bag", "gather", "sampled_addmm"
WIDTHS = (32, 128, 512)

_compare = partial(compare, memory=True)


def _against_gather(
    title: str, load: Load, ours: Callable[..., list[Reducer]], ratio: float, seconds: float
) -> dict[str, float]:
    """Race sum and max with all gradients against one gather and `index_add_`."""
    maximum = ours(load, "max", who.ALL)
    times = _compare(
        f"{title}, sum, with all gradients",
        {OURS: ours(load, "sum", who.ALL), GATHER: who.gather(load, "sum", who.ALL)},
        [Target(GATHER, at_least=ratio)],
        seconds,
        {"max": maximum},
    )
    lead = times[GATHER] / times["max"]
    print(
        f"  max is {lead:.2f}x as fast as that gather; target >= {ratio}x: {verdict(lead >= ratio)}"
    )
    return {name: times[name] for name in (OURS, GATHER)}


def rspmm(scale: float, seconds: float) -> None:
    """Time relational SpMM on FB15k-237, forward and with all gradients."""
    edges = real("fb15k237")
    for width in (64, 512):
        load, title = with_features(edges, width), f"rspmm: {edges.name}, width {width}"
        for op in ("sum", "max"):
            check_answers(title, {OURS: who.rspmm(load, op), GATHER: who.gather(load, op)})
            chart.ROWS[f"{title}, {op}"] = _compare(
                f"{title}, {op}, forward",
                {OURS: who.rspmm(load, op)},
                [Target(MM, at_least=1.5)],
                seconds,
                {MM: who.sparse_mm(load, "sum")},
            )
        if width == 64:
            trained = {
                OURS: who.rspmm(load, "max", who.ALL),
                GATHER: who.gather(load, "max", who.ALL),
            }
            check_answers(title, trained)
        chart.ROWS[f"{title}, with gradients"] = _against_gather(
            title, load, who.rspmm, 25, seconds
        )


def drop_in(scale: float, seconds: float) -> None:
    """Time `generalized_rspmm` on shuffled edges, which it groups on every call."""
    load = with_features(real("fb15k237"), 512)
    load = replace(load, edges=load.edges.in_order(torch.randperm(len(load.edges))))
    _against_gather("drop-in: fb15k237, width 512", load, who.drop_in, 20, seconds)


def spmm(scale: float, seconds: float) -> None:
    """Time the weighted sum of the neighbours, forward and with both gradients."""
    for edges in real_and(large(scale), "pubmed"):
        for width in WIDTHS:
            load, title = with_features(edges, width), f"spmm: {edges.name}, width {width}"
            for trained, name in (((), "forward"), (("x", "weight"), "with both gradients")):
                contenders = {
                    OURS: who.gspmm(load, "sum", trained),
                    MM: who.sparse_mm(load, "sum", trained),
                    BAG: [] if trained else who.embedding_bag(load),
                    **peers(load, "sum", trained),
                }
                lead = 1.3 if edges.name == "large" and width >= 128 else 1
                targets = [Target(MM, at_least=2), Target(BAG, at_least=lead)]
                times = _compare(f"{title}, {name}", contenders, targets, seconds)
                if not trained or width == 128:
                    chart.ROWS[f"{title}, {name}"] = times


def spmm_max(scale: float, seconds: float) -> None:
    """Time the weighted maximum of the neighbours."""
    for edges in real_and(large(scale), "pubmed"):
        for width in WIDTHS:
            load, title = with_features(edges, width), f"spmm-max: {edges.name}, width {width}"
            contenders = {OURS: who.gspmm(load, "max"), MM: who.sparse_mm(load, "max")}
            targets = [Target(MM, at_least=4)] if edges.name == "large" else []
            times = _compare(title, contenders | peers(load, "max"), targets, seconds)
            if width == 128:
                chart.ROWS[title] = times


def sddmm(scale: float, seconds: float) -> None:
    """Time the dot product of the two ends of every edge."""
    for width in WIDTHS:
        load, title = with_features(large(scale), width), f"sddmm: large, width {width}"
        contenders = {OURS: who.gsddmm(load), SAMPLED: who.sampled_addmm(load)}
        targets = [Target(SAMPLED, at_least=1.5)]
        times = _compare(title, contenders | peers(load, "dot"), targets, seconds)
        if width == 128:
            chart.ROWS[title] = times


def _table(
    title: str, rows: Iterator[tuple[str, dict[str, list[Reducer]]]], seconds: float
) -> None:
    """Print the times of each row's contenders, in ms."""
    print(title)
    for label, contenders in rows:
        times = race(contenders, seconds / 4)
        print(
            f"  {label:<28}",
            "  ".join(f"{name} {time:<8.4g}" for name, time in times.items()),
            flush=True,
        )


def widths(scale: float, seconds: float) -> None:
    """Show widths that are no multiple of a vector, beside their neighbours."""

    def rows() -> Iterator[tuple[str, dict[str, list[Reducer]]]]:
        for width in (1, 3, 4, 16, 20, 32, 100, 128, 1000, 1024):
            load = with_features(large(scale), width)
            ours = {op: who.gspmm(load, op) for op in ("sum", "max")} | {"dot": who.gsddmm(load)}
            yield f"width {width}", ours | {BAG: who.embedding_bag(load)[1:]}

    _table("widths: large, in ms", rows(), seconds)


def small(scale: float, seconds: float) -> None:
    """Show the overhead of a call."""
    for width in (7, 16, 64, 256):
        load = with_features(real("cora"), width)
        contenders = {OURS: who.gspmm(load, "sum"), MM: who.sparse_mm(load, "sum")}
        compare(f"small: cora, width {width}", contenders, [Target(MM, at_least=1)], seconds / 4)


def halves(scale: float, seconds: float) -> None:
    """Show float16 and bfloat16 beside float32."""

    def rows() -> Iterator[tuple[str, dict[str, list[Reducer]]]]:
        for edges in real_and(large(scale), "pubmed", "fb15k237"):
            load = with_features(edges, 128)
            ours = who.gspmm if edges.type is None else who.rspmm
            trained = who.ALL[: 2 if edges.type is None else 3]
            jobs: dict[str, Callable[[Load], list[Reducer]]] = {
                "sum": partial(ours, op="sum"),
                "max": partial(ours, op="max"),
                "dot": who.gsddmm,
                "sum, gradients": partial(ours, op="sum", trained=trained),
                "max, gradients": partial(ours, op="max", trained=trained),
            }
            types = torch.float32, torch.float16, torch.bfloat16
            for name, job in jobs.items():
                yield f"{edges.name}, {name}", {str(one)[6:]: job(load.to(one)) for one in types}

    _table("halves: width 128, in ms", rows(), seconds)


def schedules(scale: float, seconds: float) -> None:
    """Time the schedule that the cost model chooses beside others, labelled tile/partitions."""

    def rows() -> Iterator[tuple[str, dict[str, list[Reducer]]]]:
        for edges in real_and(large(scale), "pubmed", "fb15k237"):
            load = with_features(edges, 128)
            graphs = {
                f"{tile}/{count}": load.graph.with_schedule(tile, count).prepare(backward=False)
                for tile, count in (
                    (128, 1),
                    (64, 1),
                    (32, 1),
                    (128, 4),
                    (64, 4),
                    (32, 4),
                    (32, 16),
                )
            }
            for kernel in ("spmm", "sddmm"):
                job = who.gsddmm if kernel == "sddmm" else partial(who.gspmm, op="sum")
                tile, count = load.graph.schedule(128, sweep=kernel)
                contenders = {name: job(replace(load, graph=one)) for name, one in graphs.items()}
                yield f"{edges.name}, {kernel}: {tile}/{count}", {"chosen": job(load), **contenders}

    _table("schedules: width 128, in ms", rows(), seconds)


def sharing(scale: float, seconds: float) -> None:
    """Time the gradients of the input and the weights in one traversal, and each on its own."""

    def rows() -> Iterator[tuple[str, dict[str, list[Reducer]]]]:
        for edges in real_and(large(scale), "pubmed"):
            load = with_features(edges, 128)
            trained = {"forward": (), "both": ("x", "weight"), "x": ("x",), "weight": ("weight",)}
            yield edges.name, {name: who.gspmm(load, "sum", one) for name, one in trained.items()}

    _table("sharing: width 128, forward and with the named gradients, in ms", rows(), seconds)


def graph_scaling(scale: float, seconds: float) -> None:
    """Show time and memory for ten times the edges, both with and without more nodes."""
    print("graph-scaling: width 64, with both gradients")
    for factor, degree in ((0.1, 50), (1, 5), (1, 50), (10, 50)):
        load = with_features(large(factor * scale, degree), 64)
        (call,) = who.gspmm(load, "sum", ("x", "weight"))
        (time,) = race({OURS: [call]}, seconds / 2).values()
        stored = sum(tensor.nbytes for tensor in load.graph.tensors())
        print(
            f"  {load.edges.nodes:>9,} nodes {len(load.edges):>11,} edges{time:10.1f} ms"
            f"{peak_bytes(call) / 1e6:9.1f} MB at the peak{stored / 1e6:9.1f} MB of graph",
            flush=True,
        )


def hag(scale: float, seconds: float) -> None:
    """Show what a HAG saves beside `gspmm`, and what its extra nodes would do if always used."""
    for name in ("cora", "pubmed", "facebook_ego", "imdb_binary"):
        load = with_features(real(name), 128)
        search = 1e3 * seconds_of(partial(keyreduce.hag.build, load.graph))
        chosen, always = (keyreduce.hag.build(load.graph, always=flag) for flag in (False, True))
        print(
            f"hag: {name}, width 128: {chosen.plain_additions / chosen.additions:.2f}x fewer "
            f"additions, found in {search:.0f} ms; "
            f"{chosen.plain_additions / chosen.used_additions:.2f}x fewer are used"
        )
        pays = chosen.used_additions < chosen.plain_additions
        for trained, title in (((), "forward"), (("x",), "with backward")):
            contenders = {
                OURS: who.aggregate(load, chosen, trained),
                "always": who.aggregate(load, always, trained),
                "gspmm": who.aggregate(load, None, trained),
            }
            check_answers(name, contenders)
            times = race(contenders, seconds / 2)
            gain, lead = times["gspmm"] - times[OURS], times["gspmm"] / times[OURS]
            least = 1 / 1.1
            paid = f"after {search / gain:.0f} calls" if pays and gain > 0 else "never"
            print(
                f"  {title:<14}{times[OURS]:7.3f} ms, {lead:.2f}x as fast; target >= {least:.2f}x: "
                f"{verdict(lead >= least)}; always {times['gspmm'] / times['always']:.2f}x; "
                f"the search is paid for {paid}",
                flush=True,
            )


SUITES = [
    rspmm,
    drop_in,
    spmm,
    spmm_max,
    sddmm,
    widths,
    small,
    halves,
    schedules,
    sharing,
    graph_scaling,
    hag,
]
