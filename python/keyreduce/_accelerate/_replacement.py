"""How a layer is replaced: its class becomes a subclass of ours, with another `forward`.

The module stays the same object, with the same parameters, children and hooks. That is what keeps
optimisers, checkpoints, pickles and the package's own `isinstance` checks working.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor
from torch.nn import Module

from .._buffers import Buffers

_Thing = TypeVar("_Thing")
Example = Callable[[Any], Tensor]


class UnsupportedError(Exception):
    """Says why a layer must be left as it is."""


class Reference(Generic[_Thing]):
    """Holds a module without making it a child, so that `state_dict` and TorchScript skip it."""

    def __init__(self, target: _Thing) -> None:
        self.target = target


class Constants(Buffers):
    """`Buffers` that are derived from the model, and so stay out of its `state_dict`."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__(tensors)
        self._non_persistent_buffers_set.update(self._buffers)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        Module._load_from_state_dict(self, *args, **kwargs)


class Replacement:
    """The first base of each of our layers. The last base is the package's own class."""

    # Whether the model was accelerated with tables.
    tabulate: bool

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # A package that builds a new model from the classes of an old one gets its own layer.
        self.__class__ = type(self).__bases__[-1]
        type(self).__init__(self, *args, **kwargs)

    @torch.jit.unused
    def derive_constants(self) -> None:
        """Read the layer's coefficients. A checkpoint holds them, so loading one repeats this."""

    @torch.jit.unused
    def undo(self) -> None:
        """Become the package's own layer again."""
        module: Any = self
        names, hook = module._additions.target
        del module._load_state_dict_post_hooks[hook], module._additions
        for name in names:
            delattr(module, name)
        self.__class__ = type(self).__bases__[-1]


def _after_loading(module: Replacement, _: Any) -> None:
    module.derive_constants()


def random_for(module: Module, *shape: int) -> Tensor:
    """Return fixed pseudo-random numbers, with the type and device of the module's parameters."""
    numbers = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), device="cpu")
    return numbers.to(next(module.parameters()))


class Report:
    """Replaces layers, and collects what `accelerate` has to say about them."""

    def __init__(self, model: Module, tabulate: bool) -> None:
        self.tabulate = tabulate
        self.versions = ""
        self.replaced: list[str] = []
        self.notes: list[str] = []
        # Whether a convolution or a contraction was replaced. The others only help those.
        self.fused = False
        self._names = {module: name or "the model" for name, module in model.named_modules()}

    def note(self, module: Module, what: str, reason: object) -> None:
        """Record a warning about one layer."""
        self.notes.append(f"{self._names[module]} ({type(module).__name__}) {what}: {reason}.")

    @contextmanager
    def fusing(self, module: Module) -> Iterator[None]:
        """Turn a failure to replace `module` within the block into a warning."""
        try:
            yield
            self.fused = True
        except (UnsupportedError, ValueError, TypeError) as error:
            self.note(module, "is left as it is", error)
        except (AttributeError, KeyError) as error:
            self.note(module, "is not recognised", f"{error!r}. {self.versions}")

    def start_table(self, layer: Any, function: Module) -> None:
        """Fit the radial table of a replaced layer."""
        try:
            layer.fused.radial.start(function)
        except ValueError as error:
            raise RuntimeError(f"keyreduce.accelerate: {self._names[layer]}: {error}") from error

    def replace(
        self, module: Module, kind: type[Replacement], example: Example | None = None, **added: Any
    ) -> None:
        """Make `module` an instance of `kind`, with the `added` attributes.

        `example` calls the module on a small input. Both classes must give the same result for it,
        which catches a version of the package whose layer does something else than ours.
        """
        stock = kind.__bases__[-1]
        if type(module) is not stock:
            raise UnsupportedError(f"only {stock.__name__} itself is known, and not its subclasses")
        expected = _result_of(example, module)
        added["tabulate"] = self.tabulate
        for name, value in added.items():
            setattr(
                module, name, value.train(module.training) if isinstance(value, Module) else value
            )
        hook = module.register_load_state_dict_post_hook(_after_loading).id
        module._additions = Reference((list(added), hook))  # type: ignore[assignment]
        module.__class__ = kind  # type: ignore[assignment]
        assert isinstance(module, Replacement)
        try:
            module.derive_constants()
            actual = _result_of(example, module)
            margin = 1000 * torch.finfo(expected.dtype).eps * expected.abs().max().item()
            if actual.shape != expected.shape or not torch.allclose(actual, expected, 0, margin):
                raise UnsupportedError(f"it does not compute what we expect. {self.versions}")
        except BaseException:
            module.undo()
            raise
        self.replaced.append(f"{self._names[module]} ({stock.__name__})")


def _result_of(example: Example | None, module: Module) -> Tensor:
    # The packages' layers are partly TorchScript, which would take long to optimise for one call.
    with torch.no_grad(), torch.jit.optimized_execution(False):
        return torch.zeros(1) if example is None else example(module)
