"""`freeze`: turns a model into data that the evaluator in spmm/potential/ runs without torch."""

import copy
import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from keyreduce_runtime import Potential
from torch.nn import Module

from ..._guard import class_of, is_unmodified
from .._accelerate import restore
from ._check import Expected, expected_results, largest_difference
from ._folding import fold
from ._holders import require_plain_modules, require_same_calculator
from ._mace import OTHER_MODELS, MaceReader
from ._nequip import NequIPReader
from ._program import Program, refuse
from ._reader import Reader
from ._sevennet import SevenNetReader

# The class of a whole model, and the reader of its family.
_READERS: dict[str, type[Reader]] = {
    "sevenn.AtomGraphSequential": SevenNetReader,
    "nequip.GraphModel": NequIPReader,
    "nequip.CompileGraphModel": NequIPReader,
    "mace.MACE": MaceReader,
    "mace.ScaleShiftMACE": MaceReader,
}
_DTYPES = {"float32": torch.float32, "float64": torch.float64}
# The tolerances of the radial splines. The second is tried if the first leaves too large an error.
# Where the forces vanish, as on a dimer near the cutoff, only the absolute error of `TOLERANCES` is
# allowed. The first tolerance is that error's share of a force of 10 eV/Å.
_SPLINE_TOLERANCES = {torch.float32: (2e-6, 3e-7), torch.float64: (1e-8, 2e-9)}


def _model_in(holder: Any) -> tuple[Module, Any]:
    """Return the one model in `holder`, and the calculator if it is one."""
    calculator = None if isinstance(holder, Module) else holder
    roots = [holder] if calculator is None else getattr(holder, "models", None)
    roots = roots or [getattr(holder, "model", None)]
    if not all(isinstance(root, Module) for root in roots):
        raise TypeError(
            "keyreduce.freeze: model must be a torch module, or the ASE calculator of its package, "
            f"got {type(holder).__name__}"
        )
    parts = [one for root in roots for one in root.modules()]
    for name in OTHER_MODELS.keys() & map(class_of, parts):
        refuse(f"a {name} has {OTHER_MODELS[name]}, which cannot be frozen")
    models = [one for one in parts if class_of(one) in _READERS]
    if len(models) != 1:
        refuse(
            f"model must be or hold exactly one SevenNet, NequIP or MACE, got a "
            f"{class_of(roots[0])} with {len(models)}"
        )
    if isinstance(models[0], torch.jit.ScriptModule):
        refuse(
            "a compiled model hides its layers. Freeze the checkpoint or package that it came from"
        )
    for root in roots:
        if models[0] in root.modules():
            require_plain_modules(root, models[0])
    return models[0], calculator


def _stock_copy(model: Module) -> Module:
    """Return a float64 copy on the CPU, with the package's own layers."""
    # A compiled function, such as SevenNet's shifted softplus, cannot be copied, and need not be.
    parts = (part for layer in model.modules() for part in vars(layer).values())
    shared: dict[int, Any] = {
        id(part): part for part in parts if isinstance(part, torch.jit.ScriptFunction)
    }
    # Nor can MACE's own class of parameters, which stands for the weights of no path.
    shared |= {id(one): torch.nn.Parameter(one.detach().clone()) for one in model.parameters()}
    stock = copy.deepcopy(model, shared)
    restore(stock)
    for name, layer in stock.named_modules():
        if not is_unmodified(layer):
            where = f"the layer '{name}'" if name else "the model"
            refuse(f"{where} has a hook or a forward of its own, which cannot be frozen")
    return stock.to("cpu", torch.float64).eval().requires_grad_(False)


def _dtype_of(model: Module, dtype: str | torch.dtype | None) -> torch.dtype:
    if dtype is None:
        dtype = getattr(model, "model_dtype", None) or next(model.parameters()).dtype
    name = str(dtype).removeprefix("torch.")
    if name not in _DTYPES:
        refuse(f"dtype must be float32 or float64, got {name}")
    return _DTYPES[name]


def _atomic_numbers(elements: Iterable[str | int] | None, known: Iterable[int]) -> list[int]:
    from ase.data import atomic_numbers, chemical_symbols

    known = sorted(known)
    if elements is None:
        return known
    numbers, symbols = set(), [chemical_symbols[number] for number in known]
    for one in elements.replace(",", " ").split() if isinstance(elements, str) else elements:
        if not isinstance(one, str):
            number: int | None = operator.index(one)
        elif len(one) == 2 and set(one) <= set(symbols):
            refuse(f"{one!r} is ambiguous. Write '{one.capitalize()}', or '{one[0]} {one[1]}'")
        else:
            number = atomic_numbers.get(one.capitalize())
        if number is None or number not in known:
            refuse(f"the model does not know the element {one!r}. It knows {' '.join(symbols)}")
        numbers.add(number)
    if not numbers:
        refuse("elements must name at least one element")
    return sorted(numbers)


def _read(
    stock: Module, elements: Iterable[str | int] | None, head: str | None, calculator: Any
) -> tuple[Reader, Program]:
    try:
        reader = _READERS[class_of(stock)](stock, head, calculator)
        program = Program(_atomic_numbers(elements, reader.types))
        program.entries["origin"] = reader.origin
        reader.read(program)
    except AttributeError as error:
        # A wrapper, or another version of the package, lacks a part that the reader looks for.
        for name, layer in stock.named_modules():
            if id(layer) == id(error.obj):
                refuse(f"the layer '{name}' is a {class_of(layer)} without the part '{error.name}'")
        raise
    fold(program)
    return reader, program


def freeze(
    model: Any,
    elements: Iterable[str | int] | None = None,
    dtype: str | torch.dtype | None = None,
    head: str | None = None,
) -> Potential:
    """Turn a SevenNet, a NequIP or a MACE into a `Potential`, for fast simulation on CPUs.

    The result is data. It runs without torch and without the model's package. Before it is
    returned, it is compared with the model on small clusters that hold each element.

    Args:
        model: A model, accelerated or not, or a module or an ASE calculator that holds exactly one.
            It is left unchanged.
        elements: Chemical symbols or atomic numbers. By default, all that the model knows.
        dtype: float32 or float64, as a string or a torch type. By default, the model's.
        head: MACE's head, or SevenNet's modality. A model that has several needs one.

    Raises:
        ValueError: For a layer, a hook or an option that the evaluator cannot express.
    """
    return freeze_and_report(model, elements, dtype, head, lambda step: None)[0]


def freeze_and_report(
    model: Any,
    elements: Iterable[str | int] | None,
    dtype: str | torch.dtype | None,
    head: str | None,
    announce: Callable[[str], None],
) -> tuple[Potential, list[Expected]]:
    """Do `freeze`, and announce each step. Also return the model's results for the clusters."""
    model, calculator = _model_in(model)
    chosen = _dtype_of(model, dtype)
    # Each layer runs only a few times, which would not repay TorchScript's optimisation.
    unoptimised = torch.jit.optimized_execution(False)
    with torch.inference_mode(False), torch.no_grad(), torch.device("cpu"), unoptimised:
        announce("Reading the layers")
        reader, program = _read(_stock_copy(model), elements, head, calculator)
        cutoff = program.entries["cutoffs"].tensor.max().item()
        announce("Running the model on small clusters")
        clusters = expected_results(reader, program.elements, cutoff)
        if hasattr(calculator, "get_forces"):
            with torch.enable_grad():
                require_same_calculator(calculator, head, clusters)
        for tolerance in _SPLINE_TOLERANCES[chosen]:
            announce(f"Comparing with the model, with splines to within {tolerance:g}")
            program.entries["radial"]["tolerance"] = tolerance
            try:
                potential = Potential(program.to_bytes(chosen))
                difference = largest_difference(potential, clusters, chosen)
            except ValueError as error:
                refuse(str(error).partition(": ")[2])
            # Other structures than these clusters need room too.
            if difference <= 0.5:
                break
    if difference <= 1:
        return potential, clusters
    refuse(
        f"each layer of the model was read, but together they differ from it by {difference:.3g} "
        "times the tolerance. Its layers may be connected in another way than the package's own"
        + (", or float32 may be too coarse for it" if chosen == torch.float32 else "")
    )
