"""The equivariant kernels and whole potentials on the CPU."""

from pathlib import Path

from harness import chart
from harness.selection import Suite

from equivariant.process import call

# The environment of each model.
MODELS = {"SevenNet-0": "sevenn", "NequIP": "sevenn", "MACE": "mace"}
RELEASE = Path("build/release").resolve()
CHART = Path("build/potentials.svg")


def convolve(scale: float, seconds: float) -> None:
    """Compare `convolve` with eager e3nn, and across types and channel counts."""
    call("convolution.beside_e3nn", scale, seconds)
    call("convolution.types_and_channels", scale, seconds)


def convolve_memory(scale: float, seconds: float) -> None:
    """Compare the peak memory of `convolve` and e3nn, and their times, with the usual allocator."""
    call("convolution.beside_e3nn", scale, seconds, True, tuned=False)


def convolve_compiled(scale: float, seconds: float) -> None:
    """Compare `convolve` with compiled e3nn."""
    call("convolution.beside_compiled", scale, seconds)


def contract(scale: float, seconds: float) -> None:
    """Compare `contract` with MACE's own contraction."""
    call("contraction.beside_mace", scale, seconds, group="mace")


def models(scale: float, seconds: float) -> None:
    """Compare a step and a training step of each model with those of the stock model."""
    for name, group in MODELS.items():
        call("whole_models.beside_stock", scale, seconds, name, group=group)


def models_memory(scale: float, seconds: float) -> None:
    """Compare the peak memory of those steps, and their times with the default allocator."""
    for name, group in MODELS.items():
        call("whole_models.beside_stock", scale, seconds, name, True, group=group, tuned=False)


def models_compiled(scale: float, seconds: float) -> None:
    """Compare a step of each model with that of the compiled stock model."""
    for name, group in MODELS.items():
        call("whole_models.beside_compiled", scale, seconds, name, group=group)


def models_by_size(scale: float, seconds: float) -> None:
    """Compare a step at three sizes, and draw the chart."""
    results = {
        name: call("whole_models.by_size", scale, seconds, name, group=group)
        for name, group in MODELS.items()
    }
    if found := {name: sizes for name, sizes in results.items() if sizes}:
        chart.draw_by_size(found, CHART)
        print(f"drew {CHART}")


def models_tenfold(scale: float, seconds: float) -> None:
    """Measure how the time and the memory of SevenNet-0 grow up to 10,000 atoms."""
    call("whole_models.growth", scale, seconds, "SevenNet-0", group="sevenn", tuned=False)


def tables_beside_release(scale: float, seconds: float) -> None:
    """Compare a step with tables with that of an earlier release."""
    if not (RELEASE / "installed").exists():
        print(
            "tables-beside-release: skipped. `make bench-release RELEASE=<commit>` builds its peer"
        )
        return
    for name, group in MODELS.items():
        call("whole_models.beside_release", scale, seconds, name, str(RELEASE), group=group)


def table_fitting(_scale: float, _seconds: float) -> None:
    """Measure the time and the memory that fitting tables by element takes."""
    call("whole_models.table_fitting", group="mace", tuned=False)


def table_errors(scale: float, _seconds: float) -> None:
    """Measure the errors of the radial tables in the first and second derivatives."""
    for name, group in MODELS.items():
        call("whole_models.table_errors", scale, name, group=group)


KERNELS: list[Suite] = [convolve, convolve_memory, convolve_compiled, contract]
POTENTIALS: list[Suite] = [
    models,
    models_memory,
    models_compiled,
    models_by_size,
    models_tenfold,
    tables_beside_release,
    table_fitting,
    table_errors,
]
