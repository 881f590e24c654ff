"""The charts of the graph operators and of whole potentials, beside their peers."""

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
    _save(figure, path)


def draw_by_size(models: dict[str, dict[str, dict[str, float]]], path: Path) -> None:
    """Plot the time of a step. `models` holds milliseconds by model, atoms and contender."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(models), sharey=True, squeeze=False)[0]
    for axes, (name, sizes) in zip(panels, models.items(), strict=True):
        atoms, rows = list(map(int, sizes)), list(sizes.values())
        peer, *ours = rows[0]
        axes.loglog(atoms, [row[peer] for row in rows], "o-", color="0.4", label=peer)
        for who, offset in zip(ours, (6, -14), strict=True):
            (line,) = axes.loglog(atoms, [row[who] for row in rows], "o-", label=who)
            for count, row in zip(atoms, rows, strict=True):
                style = {"textcoords": "offset points", "ha": "center", "color": line.get_color()}
                axes.annotate(
                    f"{row[peer] / row[who]:.0f}x", (count, row[who]), (0, offset), **style
                )
        axes.set(title=name, xlabel="Atoms")
        axes.set_xticks(atoms, list(sizes))
        axes.margins(0.12)
        axes.grid(color="0.9")
    panels[0].set_ylabel("Time of a step, ms")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=3, frameon=False)
    _save(figure, path)


def _save(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": OURS}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
