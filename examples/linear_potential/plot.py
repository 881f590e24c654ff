"""Compares predictions with references, as errors and in a parity plot."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray


def rms(values: NDArray[np.float64]) -> float:
    """Return the root mean square."""
    return float(np.sqrt(np.mean(values**2)))


@dataclass(frozen=True)
class Parity:
    """One quantity on the held-out structures, measured from the baseline's prediction."""

    name: str
    title: str
    unit: str
    reference: NDArray[np.float64]
    predicted: NDArray[np.float64]

    @property
    def error(self) -> float:
        """The model's root mean square error."""
        return rms(self.predicted - self.reference)

    @property
    def baseline_error(self) -> float:
        """The baseline's root mean square error."""
        return rms(self.reference)


def save_parity_plot(parities: Sequence[Parity], title: str, path: Path) -> None:
    """Save one panel for each quantity, in the format that the path's extension names."""
    figure = Figure(figsize=(4.2 * len(parities), 5.0), layout="constrained")
    figure.suptitle(title, fontweight="bold", parse_math=False)
    for index, parity in enumerate(parities, 1):
        axes = figure.add_subplot(1, len(parities), index)
        both = np.concatenate([parity.reference, parity.predicted])
        margin = 0.05 * np.ptp(both) or 1.0
        limits = (both.min() - margin, both.max() + margin)
        axes.plot(limits, limits, color="0.6", linewidth=1, zorder=0)
        axes.scatter(parity.reference, parity.predicted, s=16, alpha=0.6, linewidths=0)
        axes.set(xlim=limits, ylim=limits, aspect="equal", title=parity.title)
        axes.set(xlabel=f"Reference ({parity.unit})", ylabel=f"Predicted ({parity.unit})")
        axes.locator_params(nbins=5)
        summary = f"RMSE {parity.error:.3g}\nbaseline {parity.baseline_error:.3g}"
        axes.text(0.04, 0.96, summary, transform=axes.transAxes, verticalalignment="top")
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=150, format=path.suffix[1:] or "png")
