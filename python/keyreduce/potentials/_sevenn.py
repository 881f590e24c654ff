"""SevenNet. Its layers pass a dictionary along, and it deploys by TorchScript.

Row 1 of its edge index holds the sources.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import Module

from .._guard import class_of, is_unmodified
from . import _dense
from ._dense import Features
from ._interaction import Interaction, Radial
from ._origins import Origin, note_origin, origin_of
from ._replacement import LayerReplacer, Replacement, instances_of, random_for
from ._self_connection import self_connection
from ._tables import RadialFunction
from ._tiles import Edges

# The key under which the self-connection waits to be added.
_SKIPPED = "self_cont_tmp"
_INTROS = "sevenn.SelfConnectionIntro", "sevenn.SelfConnectionLinearIntro"


class _Function(RadialFunction):
    """Its modules are the basis, the cutoff function and the network."""

    def breaks(self) -> list[float]:
        envelope = self.modules[1]
        is_xplor = class_of(envelope) == "sevenn.XPLORCutoff"
        return [envelope.r_on, envelope.r_cut] if is_xplor else [envelope.cutoff_length]

    def inputs(self, distances: Tensor, pair: tuple[int, int]) -> tuple[Tensor, None]:
        basis, envelope, _ = self.modules
        return basis(distances) * envelope(distances).unsqueeze(1), None


class Embedding(Replacement, replaces=("sevenn.EdgeEmbedding",)):
    """Tells layers with a table what the embedding was made from."""

    def forward(self, data: dict[str, Tensor]) -> dict[str, Tensor]:
        data = self.stock_forward(data)
        embedding, lengths = data["edge_embedding"], data["edge_length"]
        if torch.jit.is_scripting():
            # TorchScript can only compare values, so the layers get a copy of both.
            data["_keyreduce_origin"] = torch.cat([lengths.unsqueeze(1), embedding], 1)
        else:
            note_origin(embedding, Origin((self,), lengths))  # type: ignore[arg-type]
        return data


class Convolution(Replacement, replaces=("sevenn.IrrepsConvolution",)):
    """With `is_parallel`, ghost atoms follow the local ones."""

    is_fused = True

    @staticmethod
    def additions(layer: Any, **options: Any) -> dict[str, Any]:
        return {"fused": Interaction(layer.convolution, **options)}

    @staticmethod
    def example(layer: Any) -> Tensor:
        return layer(_example_for(layer))[layer.key_x]

    def read_coefficients(self: Any) -> None:
        self.fused.product(self.convolution)

    def __prepare_scriptable__(self: Any) -> Any:
        self.fused.prepare_script(self.convolution)
        if (function := _function_of(self)) is not None:
            self.fused.table.prepare_script(function, False)
        return self

    def forward(self: Any, data: dict[str, Tensor]) -> dict[str, Tensor]:
        if torch.jit.is_scripting():
            product = self.fused.scripted_product()
        else:
            whole = self.fused.product(self.convolution)
            product = [] if whole is None else whole.mul_ir
        if len(product) == 0:
            return self.stock_forward(data)
        x = data[self.key_x]
        x = torch.cat([x, data["x_ghost"]]) if self.is_parallel else x
        if not torch.jit.is_scripting():
            if not torch.compiler.is_dynamo_compiling():
                out = _convolved(self, whole, Features(x), data, None).rows()
                return self._with_result(data, out)
        # Dividing before the sum is the same, and the rows are several times shorter.
        x, attributes = x / self.denominator, data[self.key_filter]
        index, embedding = data[self.key_edge_idx], data[self.key_weight_input]
        spline: list[Tensor] = []
        if torch.jit.is_scripting() and "_keyreduce_origin" in data:
            origin = data["_keyreduce_origin"]
            if torch.equal(origin[:, 1:], embedding):
                spline = self.fused.table(origin[:, 0], None, x)
        if len(spline) > 0:
            out = self.fused.tabulated(product, x, attributes, spline, index[1], index[0])
        else:
            out = self.fused(product, x, attributes, self.weight_nn(embedding), index[1], index[0])
        return self._with_result(data, out)

    def _with_result(self: Any, data: dict[str, Tensor], out: Tensor) -> dict[str, Tensor]:
        data[self.key_x] = torch.tensor_split(out, data["nlocal"])[0] if self.is_parallel else out
        return data


def _function_of(layer: Any) -> _Function | None:
    """Return the radial function of a layer that is to have a table."""
    for embedding in layer.fused.table.embedding.target:
        return _Function(embedding.basis_function, embedding.cutoff_function, layer.weight_nn)
    return None


def _convolved(layer: Any, product: Any, x: Features, data: Any, after: Module | None) -> Features:
    embedding = data[layer.key_weight_input]
    radial = Radial(layer.weight_nn, embedding, None, _function_of(layer), origin_of(embedding))
    edges = Edges(data[layer.key_edge_idx], 1, data[layer.key_filter])
    return layer.fused.convolve(product, x.scaled(1 / layer.denominator), edges, radial, after)


def _name_of(layer: Module) -> str | None:
    """Return the class of a layer, unless the layer must be called."""
    is_known = is_unmodified(layer) and not isinstance(layer, torch.jit.ScriptModule)
    return class_of(layer) if is_known else None


def _is_linear(layer: Any) -> bool:
    """Return whether the layer does no more than to apply its `linear` to one entry."""
    return (
        _name_of(layer) == "sevenn.IrrepsLinear"
        and getattr(layer, "num_modalities", 0) <= 1
        and layer.key_input == layer.key_output
    )


def _run(layers: Iterable[Any], data: Any) -> Any:
    """Run the layers in turn. Features keep the kernel's layout until other code can see them."""
    held: dict[str, Features] = {}

    def features(key: str) -> Features:
        return held[key] if key in held else held.setdefault(key, Features(data[key]))

    def hand_back(*kept: str) -> None:
        for key in [key for key in held if key not in kept]:
            data[key] = held.pop(key).rows()

    queue = list(layers)
    while queue:
        layer: Any = queue.pop(0)
        name = _name_of(layer)
        product = None
        if name == "sevenn.IrrepsConvolution" and hasattr(layer, "fused") and not layer.is_parallel:
            product = layer.fused.product(layer.convolution)
        if product is not None:
            hand_back(layer.key_x, _SKIPPED)
            has_linear = queue and _is_linear(queue[0]) and queue[0].key_input == layer.key_x
            after = queue.pop(0).linear if has_linear else None
            held[layer.key_x] = _convolved(layer, product, features(layer.key_x), data, after)
        elif _is_linear(layer):
            held[layer.key_input] = _dense.linear(layer.linear, features(layer.key_input))
        elif name == "sevenn.SelfConnectionLinearIntro":
            held[_SKIPPED] = _dense.linear(layer.linear, features(layer.key_x))
        elif name == "sevenn.SelfConnectionIntro":
            hand_back(layer.key_x)
            x, attributes = features(layer.key_x), data[layer.key_operand]
            held[_SKIPPED] = self_connection(layer.fc_tensor_product, x, attributes)
        elif name == "sevenn.SelfConnectionOutro":
            held[layer.key_x] = features(layer.key_x) + features(_SKIPPED)
            del held[_SKIPPED]
            if _SKIPPED in data:
                del data[_SKIPPED]
        elif name == "sevenn.EquivariantGate":
            held[layer.key_x] = Features(_dense.gate(layer.gate, features(layer.key_x)))
        else:
            hand_back()
            data = layer(data)
    hand_back()
    return data


class _AsOneLayer:
    """Stands for a model within the model's own `forward`, to which it seems to have one layer."""

    def __init__(self, model: Any) -> None:
        self._model = model

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __iter__(self) -> Iterator[Callable[[Any], Any]]:
        yield partial(_run, self._model)


class Model(Replacement, replaces=("sevenn.AtomGraphSequential",)):
    """Runs the dense layers around each convolution in the kernel's layout."""

    @staticmethod
    def example(model: Any) -> Tensor | None:
        """Run the layers of the second interaction, or of the only one."""
        layers, names = list(model), [class_of(layer) for layer in model]
        starts = [at for at, name in enumerate(names[:-5]) if name in _INTROS]
        starts = [at for at in starts if isinstance(layers[at + 2], Convolution)]
        if not starts or any(layers[at + 2].is_parallel for at in starts):
            return None
        intro, *_ = layers = layers[starts[:2][-1] :][:6]
        data = _example_for(layers[2]) | {"batch": random_for(intro, 3).long() * 0}
        if hasattr(intro, "key_operand"):
            data[intro.key_operand] = random_for(intro, 1, intro.irreps_in2.dim).expand(3, -1)
        for layer in layers:
            if getattr(layer, "num_modalities", 0) > 1:
                data[layer.key_modal_attr] = random_for(intro, layer.num_modalities)
        if isinstance(model, Replacement):
            return _run(layers, data)[intro.key_x]
        return torch.nn.Sequential(*layers)(data)[intro.key_x]

    def forward(self, input: dict[str, Tensor]) -> dict[str, Tensor]:
        if not torch.jit.is_scripting():
            if not torch.compiler.is_dynamo_compiling():
                return self.stock_class.forward(_AsOneLayer(self), input)
        return self.stock_forward(input)


def _example_for(layer: Any) -> dict[str, Tensor]:
    """Return a small input for a convolution."""
    product = layer.convolution
    return {
        layer.key_x: random_for(layer, 2 if layer.is_parallel else 3, product.irreps_in1.dim),
        "x_ghost": random_for(layer, 1, product.irreps_in1.dim),
        "nlocal": torch.tensor([2]),
        layer.key_filter: random_for(layer, 4, product.irreps_in2.dim),
        layer.key_weight_input: random_for(layer, 4, layer.weight_nn_kwargs["hs"][0]),
        layer.key_edge_idx: torch.tensor([[0, 0, 1, 1], [1, 2, 1, 2]]).to(layer.denominator.device),
    }


def replace_layers(root: Module, replacer: LayerReplacer, tabulate: bool) -> None:
    """Replace the layers of every SevenNet model within `root`."""
    models = instances_of(root, "sevenn.AtomGraphSequential")
    embedding_of: dict[Module, tuple[Module, ...]] = {}
    for model in models if tabulate else ():
        for embedding in instances_of(model, "sevenn.EdgeEmbedding")[:1]:
            if replacer.replace(embedding):
                embedding_of |= dict.fromkeys(model.modules(), (embedding,))
    for layer in instances_of(root, "sevenn.IrrepsScatterGatterFusedConvolution"):
        replacer.note(layer, "is left as it is", "another library's kernel is enabled in it")
    for layer in instances_of(root, "sevenn.IrrepsConvolution"):
        is_replaced = replacer.replace(layer, embedding=embedding_of.get(layer, ()))
        if is_replaced and tabulate and layer not in embedding_of:
            replacer.note(layer, "gets no table", "its edge embedding is not SevenNet's own")
    for model in models:
        if class_of(model) == "sevenn.AtomGraphSequential":
            replacer.replace(model)
