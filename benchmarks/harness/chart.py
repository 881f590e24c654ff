"""The chart of the graph operators beside their peers."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from harness.report import OURS

# The suites fill this table, which maps a workload's title to each contender's time in ms.
ROWS: dict[str, dict[str, float]] = {}


def draw(path: Path) -> None:
    """Show each peer's time as a multiple of ours."""
    figure = Figure(figsize=(9, 1.6 + 0.32 * len(ROWS)), layout="constrained")
    axes = figure.subplots()
    peers = dict.fromkeys(name for times in ROWS.values() for name in times if name != OURS)
    axes.axvline(1, color="black", label=OURS)
    for peer, marker in zip(peers, "osD^vP*X", strict=False):
        points = [
            (times[peer] / times[OURS], row)
            for row, times in enumerate(ROWS.values())
            if peer in times
        ]
        ratios, rows = zip(*points, strict=True)
        axes.scatter(ratios, rows, marker=marker, label=peer, zorder=3)
    axes.set_yticks(
        range(len(ROWS)), [f"{title} ({times[OURS]:.3g} ms)" for title, times in ROWS.items()]
    )
    axes.invert_yaxis()
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda ratio, _: f"{ratio:g}x"))
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.set_xlabel("A peer's time as a multiple of ours. Right of the line, we are faster")
    axes.grid(color="0.9")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
