"""An accelerated model gives the stock model's answer, whatever the user does to it."""

import functools

import pytest
import torch
from support.model_edits import CASES, EACH_FAMILY
from support.models import each_of, small_water
from support.trial import Trial

pytestmark = [
    pytest.mark.no_kernels,
    pytest.mark.filterwarnings("error:keyreduce"),
    pytest.mark.filterwarnings("ignore:keyreduce.*gets no table. its weights depend on the node"),
]
# `make test` runs the other cases with tables, on the last of their first three models.
SLOW = "rebuilt", "threads", "compile", "scripted", "packaged", "calculators", "before_accelerate"


def assert_same(actual, expected, tolerance, what=""):
    assert len(expected) > 0
    for got, wanted in zip(actual, expected, strict=True):
        margin = tolerance * wanted.nan_to_num().abs().max().item()
        torch.testing.assert_close(
            got, wanted, rtol=0, atol=margin, equal_nan=True, msg=lambda text: f"{what}: {text}"
        )


def each_case():
    for name, case in CASES.items():
        for model in case.models:
            for tabulate in False, True:
                is_quick = tabulate and model == case.models[:3][-1]
                is_quick &= not any(word in name for word in SLOW)
                label = f"{name}-{model}-{'tables' if tabulate else 'exact'}"
                marks = [] if is_quick else pytest.mark.slow
                yield pytest.param(name, model, tabulate, id=label, marks=marks)


@functools.lru_cache(1)
def stock_results(name, model):
    return CASES[name].run(Trial(model, None))


@pytest.mark.parametrize(("name", "model", "tabulate"), list(each_case()))
def test_an_edit(name, model, tabulate):
    expected = stock_results(name, model)
    assert_same(CASES[name].run(Trial(model, tabulate)), expected, CASES[name].tolerance)


def bent(value):
    """Change a module's result in a way that commutes with no sum and with no change of layout."""
    if isinstance(value, tuple):
        return tuple(map(bent, value))
    if isinstance(value, dict):
        keys = "x", "self_cont_tmp", "node_features", "edge_embedding"
        return value | {key: bent(value[key]) for key in keys if key in value}
    if not (torch.is_tensor(value) and value.is_floating_point() and value.dim()):
        return value
    columns = torch.arange(value.shape[-1])
    return value * (1 + 0.1 * columns.cos() + 0.1 * value.tanh()).to(value.dtype)


class Wrapper(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, *args, **kwargs):
        return bent(self.inner(*args, **kwargs))


def with_a_hook(trial, name, batch):
    with trial.model.get_submodule(name).register_forward_hook(lambda _, __, out: bent(out)):
        return trial.package.predict(trial.model, batch)


def with_a_wrapper(trial, name, batch):
    parent, _, own = name.rpartition(".")
    children = trial.model.get_submodule(parent)._modules
    children[own] = Wrapper(children[own])
    try:
        return trial.package.predict(trial.model, batch)
    finally:
        children[own] = children[own].inner


@each_of(*EACH_FAMILY, "MACE-density", "MACE-nonlinear", "MACE-attention", quick=("NequIP",))
@pytest.mark.parametrize("change", [with_a_hook, with_a_wrapper])
def test_every_submodule_in_turn(name, change):
    stock, *others = (Trial(name, tabulate) for tabulate in (None, False, True))
    for trial in others:
        trial.speed_up(trial.model)
    batch, changed = stock.batch(small_water()), 0
    before = stock.package.predict(stock.model, batch)
    for place, module in list(stock.model.named_modules())[1:]:
        # torch allows no hook on a scripted module, and a model indexes its lists.
        is_scripted = isinstance(module, torch.jit.ScriptModule) and change is with_a_hook
        is_list = isinstance(module, (torch.nn.ModuleList, torch.nn.ParameterList))
        if not (is_scripted or is_list):
            expected = change(stock, place, batch)
            changed += not torch.equal(expected.forces, before.forces)
            for trial in others:
                assert_same(change(trial, place, batch)[:2], expected[:2], 1e-4, place)
    assert changed > 30
    for trial in others:
        trial.assert_fused(trial.predict, trial.tabulate and name != "MACE-attention")
