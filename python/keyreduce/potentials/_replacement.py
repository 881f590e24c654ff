"""How a layer is replaced: its class becomes a subclass of the same name, with another `forward`.

The module stays the same object, with the same parameters, children and hooks. That keeps
optimisers and checkpoints working, and the packages' own tests of a layer's class or its name. The
subclass is made at run time from whichever class the layer has, so it serves any version of a
package, and also the copy of one that a packaged model brings along.
"""

import copy
import copyreg
import importlib.metadata
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from types import FunctionType
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from .._guard import class_of, package_of
from .._tracing import untraced

_Thing = TypeVar("_Thing")
_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"


class Package(NamedTuple):
    """A family of models, and the version of its package that the tests use."""

    models: str
    distribution: str
    version: str

    def __str__(self) -> str:
        return f"{self.models} ({self.distribution} {self.version})"

    def installed(self) -> str:
        """Return the version that is installed."""
        return _installed_version(self.distribution)


@cache
def _installed_version(distribution: str) -> str:
    found = [one.version for one in importlib.metadata.distributions(name=distribution)]
    return found[0] if found else "(none)"


TESTED = {
    "sevenn": Package("SevenNet", "sevenn", "0.13"),
    "nequip": Package("NequIP", "nequip", "0.19"),
    "mace": Package("MACE", "mace-torch", "0.3.17"),
}


class UnsupportedError(Exception):
    """Says why a layer must be left as it is."""


class Reference(Generic[_Thing]):
    """Holds something as an attribute that `state_dict` and TorchScript do not look into."""

    def __init__(self, target: _Thing) -> None:
        self.target = target


class _Changes(NamedTuple):
    """The options of one replaced layer, and the attributes and the hook that it has gained."""

    options: dict[str, Any]
    attributes: list[str]
    hook: int


# The replacement for each of the packages' classes, under the name that `class_of` gives.
REPLACEMENTS: dict[str, type["Replacement"]] = {}


class Replacement:
    """The first base of a replaced layer's class. The second is the package's own, `stock_class`.

    A subclass names the classes that it `replaces`. Its layers can call their stock `forward` as
    `stock_forward`, also under TorchScript.
    """

    stock_class: ClassVar[Any]
    # Whether the layer runs one of our kernels. The other replacements only help those.
    is_fused: ClassVar[bool] = False
    # `keyreduce run` sets this, so that what a package saves loads without keyreduce.
    is_pickled_as_stock: ClassVar[bool] = False
    stock_forward: Any

    def __init_subclass__(cls, replaces: tuple[str, ...] = ()) -> None:
        super().__init_subclass__()
        REPLACEMENTS.update(dict.fromkeys(replaces, cls))

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # A package that builds a new model from the classes of an old one gets its own layer.
        self.__class__ = self.stock_class
        type(self).__init__(self, *args, **kwargs)

    @staticmethod
    def additions(layer: Any, **options: Any) -> dict[str, Any]:
        """Return the attributes that a stock `layer` must gain, or raise `UnsupportedError`."""
        return {}

    @staticmethod
    def example(layer: Any) -> Tensor | None:
        """Return what the `layer` gives for a small input, before or after it is replaced."""
        return None

    def read_coefficients(self) -> None:
        """Bring up to date whatever a compiled call cannot read for itself."""

    def become_stock(self: Any) -> None:
        """Become the package's own layer again."""
        changes = self._changes.target
        del self._load_state_dict_post_hooks[changes.hook], self._changes
        for name in changes.attributes:
            delattr(self, name)
        kind, stock = type(self), self.stock_class
        # `torch.nn.utils.parametrize` gives a module a further subclass, which must stay.
        is_ours = "stock_class" in vars(kind)
        self.__class__ = stock if is_ours else type(kind.__name__, (stock,), dict(vars(kind)))

    def _stock_copy(self: Any) -> Any:
        """Return a stock layer with the same parameters and children."""
        layer: Any = object.__new__(type(self))
        own = {k: copy.copy(v) if isinstance(v, dict) else v for k, v in vars(self).items()}
        vars(layer).update(own)
        layer.become_stock()
        return layer

    def __reduce_ex__(self: Any, protocol: Any) -> Any:
        """A pickle holds the stock layer and its options, and nothing that we derive from them."""
        state = self._stock_copy().__getstate__()
        if Replacement.is_pickled_as_stock:
            # Pickle refuses its usual constructor for another class than the object's own.
            return copyreg._reconstructor, (self.stock_class, object, None), state  # type: ignore[attr-defined]
        return PickledLayer, (), (self.stock_class, state, self._changes.target.options)

    def __reduce_package__(self, exporter: Any) -> Any:
        """A `torch.package` must load without keyreduce, so it gets the stock layer.

        Its importer calls `getattr(importer, "stock_layer", layer)`, which gives that default.
        """
        return getattr, ("stock_layer", self._stock_copy())

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        layer: Any = memo.setdefault(id(self), object.__new__(type(self)))
        layer.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return layer


class PickledLayer(Module):
    """Turns into the layer that was pickled. Pickles name this class, so it must stay here."""

    def __setstate__(self, state: Any) -> None:
        stock_class, stock_state, options = state
        vars(self).clear()
        self.__class__ = stock_class
        self.__setstate__(stock_state)
        replace_loaded(self, **options)


def replace_loaded(layer: Module, **options: Any) -> None:
    """Replace a layer that is being unpickled.

    Its tensors may still be empty, or lie on two devices. So it is checked against the stock layer
    only where that is needed, which is beside a version of its package that was not tested.
    """
    package = TESTED[package_of(type(layer))]
    replacer = LayerReplacer(
        layer, checks=not f"{package.installed()}.".startswith(f"{package.version}.")
    )
    replacer.replace(layer, **options)
    for note in replacer.notes:
        warnings.warn(f"keyreduce.accelerate: {note}", stacklevel=2)


@cache
def _subclass_of(stock: Any, replacement: type[Replacement]) -> Any:
    # TorchScript knows a method by its function's name, so this is a copy under another name.
    old = stock.forward
    new = FunctionType(
        old.__code__, old.__globals__, "stock_forward", old.__defaults__, old.__closure__
    )
    new.__annotations__, new.__kwdefaults__ = old.__annotations__, old.__kwdefaults__
    # MACE compares `str(type(layer))`, which shows the module too.
    members = {"__module__": stock.__module__, "stock_class": stock, "stock_forward": new}
    return type(stock.__name__, (replacement, stock), members)


def _after_loading(layer: Replacement, _: Any) -> None:
    layer.read_coefficients()


def random_for(layer: Module, *shape: int) -> Tensor:
    """Return fixed pseudo-random numbers, with the type and device of the layer's own tensors."""
    numbers = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), device="cpu")
    return numbers.to(
        next(t for t in (*layer.parameters(), *layer.buffers()) if t.is_floating_point())
    )


class LayerReplacer:
    """Replaces layers of one model, and collects what `accelerate` has to say about them."""

    def __init__(self, model: Module, checks: bool = True) -> None:
        self._checks = checks
        self.done: list[str] = []
        self.notes: list[str] = []
        self.has_fused = False
        self._names = {module: name or "A layer" for name, module in model.named_modules()}

    def note(self, layer: Module, what: str, reason: object) -> None:
        """Record a warning about one layer."""
        self.notes.append(f"{self._names[layer]} ({type(layer).__name__}) {what}: {reason}.")

    def replace(self, layer: Any, **options: Any) -> bool:
        """Replace a layer, or note why it is left. Return whether it is replaced now."""
        if isinstance(layer, Replacement):
            return True
        replacement = REPLACEMENTS.get(class_of(layer))
        try:
            if replacement is None or isinstance(layer, torch.jit.ScriptModule):
                raise UnsupportedError("only the package's own classes are known, unscripted")
            _replace(layer, replacement, options, self._checks)
        except (UnsupportedError, ValueError) as error:
            self.note(layer, "is left as it is", error)
        except (AttributeError, KeyError, TypeError, RuntimeError) as error:
            self.note(layer, "is not recognised", f"{error!r}. {_versions_of(layer)}")
        else:
            self.done.append(f"{self._names[layer]} ({type(layer).__name__})")
            self.has_fused |= replacement.is_fused
            return True
        return False


def instances_of(root: Module, *classes: str) -> list[Any]:
    """Return the modules within `root` that are of one of the `classes`, or of a subclass."""
    return [
        module
        for module in root.modules()
        if any(f"{package_of(kind)}.{kind.__name__}" in classes for kind in type(module).__mro__)
    ]


def _versions_of(layer: Module) -> str:
    package = TESTED[package_of(type(layer))]
    return f"{package.distribution} {package.installed()} is installed, and {package} was tested"


def _replace(
    layer: Any, replacement: type[Replacement], options: dict[str, Any], checks: bool
) -> None:
    """Change the class, and with `checks` compare both classes on an example.

    That check catches a version of the package whose layer does something else than ours.
    """
    added = replacement.additions(layer, **options)
    expected = _example_of(layer, replacement) if checks else None
    for name, value in added.items():
        setattr(layer, name, value.train(layer.training) if isinstance(value, Module) else value)
    hook = layer.register_load_state_dict_post_hook(_after_loading).id
    layer._changes = Reference(_Changes(options, list(added), hook))
    layer.__class__ = _subclass_of(type(layer), replacement)  # type: ignore[arg-type]
    try:
        # Coefficients that cannot be read yet are read at the first call.
        with nullcontext() if checks else suppress(ValueError, RuntimeError):
            layer.read_coefficients()
        actual = _example_of(layer, replacement) if checks else None
        if actual is not None and expected is not None and not _agree(layer, actual, expected):
            raise UnsupportedError("it does not compute what we expect")
    except BaseException as error:
        layer.become_stock()
        if isinstance(error, UnsupportedError):
            raise UnsupportedError(f"{error}. {_versions_of(layer)}") from None
        raise


def _agree(layer: Module, actual: Tensor, expected: Tensor) -> bool:
    # Settings such as TF32 make matrix products far less precise than their type, so measure that.
    matrix = random_for(layer, 64, 64)
    exact = matrix.cpu().double() @ matrix.cpu().double()
    rounding = (((matrix @ matrix).cpu() - exact).abs().max() / exact.abs().max()).item()
    share = min(1000 * max(rounding, torch.finfo(matrix.dtype).eps), 0.1)
    margin = share * expected.abs().max().item()
    return actual.shape == expected.shape and torch.allclose(actual, expected, 0, margin)


def _example_of(layer: Module, replacement: type[Replacement]) -> Tensor | None:
    # The packages' layers are partly TorchScript, which would take long to optimise for one call.
    # Gradients stay on, since MACE's LoRA layers would otherwise keep their merged weights.
    with untraced(), _unobserved(layer), torch.jit.optimized_execution(False), torch.enable_grad():
        return replacement.example(layer)


@contextmanager
def _unobserved(layer: Module) -> Iterator[None]:
    """Keep the user's hooks and running statistics from seeing a made-up input."""
    modules = [(module, module.training) for module in layer.modules()]
    hooks = [
        (own, dict(own)) for one, _ in modules for name in _HOOKS if (own := getattr(one, name))
    ]
    try:
        layer.eval()
        for own, _ in hooks:
            own.clear()
        yield
    finally:
        for own, entries in hooks:
            own.update(entries)
        for module, training in modules:
            module.training = training
