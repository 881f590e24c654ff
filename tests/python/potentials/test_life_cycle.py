"""An accelerated model is saved, copied, converted and restored like the stock model."""

import copy
import io
import logging
import lzma
import re

import keyreduce
import pytest
import torch
from support.models import MODELS, QUICK, Pair, assert_near, each_of, operators_run_by, path_of
from support.paths import FIXTURES
from support.processes import run_python

pytestmark = pytest.mark.no_kernels


def shake(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.mul_(1 + 0.02 * torch.randn_like(parameter))


@each_of(*QUICK, "MACE-nonlinear")
def test_parameters_stay_and_restore_gives_back_the_stock_model(name, caplog):
    pair = Pair(name)
    model = copy.deepcopy(pair.stock)

    def description():
        # A scripted module gains the attribute `forward` when it is first called.
        modules = [(type(one), set(vars(one)) - {"forward"}) for one in model.modules()]
        return modules, list(map(id, model.parameters()))

    before = description()
    with caplog.at_level(logging.INFO, "keyreduce"):
        assert keyreduce.accelerate(model) is model
    assert "replaced" in caplog.text
    once = description()
    assert once[0] != before[0]
    assert once[1] == before[1]
    assert keyreduce.accelerate(model) is model
    assert description() == once
    assert keyreduce.restore(model) is model
    assert description() == before
    assert not operators_run_by(lambda: pair.predict(model, pair.batch()))
    pair.assert_agree(fast=model)


@each_of(*QUICK, "MACE-nonlinear", quick=("NequIP", "MACE"))
@pytest.mark.parametrize("tabulate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_checkpoints_load_both_ways(name, tabulate):
    pair = Pair(name, tabulate=tabulate and name in QUICK)
    shapes = [{k: v.shape for k, v in one.state_dict().items()} for one in (pair.fast, pair.stock)]
    assert shapes[0] == shapes[1]
    for source, target in (pair.fast, pair.stock), (pair.stock, pair.fast):
        shake(source)
        target.load_state_dict(source.state_dict())
        pair.assert_agree()


@pytest.mark.slow
def test_a_checkpoint_brings_its_own_coefficients():
    pair = Pair("MACE")
    state = pair.stock.state_dict()
    flipped = {k: -v for k, v in state.items() if "U_matrix_2" in k or "conv_tp._comp" in k}
    assert len(flipped) > 3
    for model in pair.fast, pair.stock:
        model.load_state_dict(state | flipped)
    pair.assert_agree()


@each_of(*QUICK, "MACE-density", quick=("NequIP", "MACE"))
@pytest.mark.parametrize("tabulate", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_copies_and_pickles_stand_alone(name, tabulate):
    pair, file = Pair(name, tabulate=tabulate), io.BytesIO()
    torch.save(pair.fast, file)
    file.seek(0)
    copies = copy.deepcopy(pair.fast), torch.load(file, weights_only=False)
    shake(pair.fast)
    for other in copies:
        pair.assert_agree(fast=other)
        path = path_of(lambda other=other: pair.predict(other, pair.batch()))
        assert path == ("tables" if tabulate else "exact")
        pair.assert_agree(fast=keyreduce.restore(other))


@pytest.mark.slow
@pytest.mark.parametrize("tabulate", [False, True])
def test_changing_the_type_rounds_no_coefficient(tabulate):
    pair = Pair("MACE", tabulate=tabulate)
    pair.dtype = torch.float64
    pair.fast.to("cpu").double(), pair.stock.double()
    pair.assert_agree(tolerance=2e-6)
    pair.dtype = torch.float32
    pair.fast.float(), pair.stock.float()
    pair.assert_agree()


def test_a_layer_that_cannot_be_replaced_is_left_with_a_warning():
    pair = Pair("MACE")
    model = copy.deepcopy(pair.stock)
    block = model.interactions[1]
    block.__class__ = type("Custom", (type(block),), {})
    with pytest.warns(UserWarning, match=r"interactions\.1 \(Custom\) is left as it is: .*known"):
        keyreduce.accelerate(model)
    pair.assert_agree(fast=model)
    assert operators_run_by(lambda: pair.predict(model, pair.batch()))["convolve"] == 1


def test_a_version_whose_layers_compute_something_else_is_refused(monkeypatch):
    model = copy.deepcopy(Pair("SevenNet-0").stock)
    kind = type(model.get_submodule("0_convolution"))
    forward = kind.forward
    monkeypatch.setattr(kind, "forward", lambda self, data: {"x": 2 * forward(self, data)["x"]})
    with pytest.raises(ValueError, match=r"does not compute what we expect. sevenn .* was tested"):
        keyreduce.accelerate(model)
    assert type(model.get_submodule("0_convolution")) is kind


def test_a_model_of_no_known_package_is_refused():
    with pytest.raises(ValueError, match=r"SevenNet .* NequIP .* MACE .*keyreduce\.equivariant"):
        keyreduce.accelerate(torch.nn.Linear(2, 2))
    with pytest.raises(TypeError, match="accelerate: model must be"):
        keyreduce.accelerate("7net-0")


@pytest.mark.slow
def test_importing_keyreduce_imports_none_of_the_packages():
    loaded = run_python("import sys, keyreduce; print(*sys.modules)").split()
    assert "keyreduce" in loaded
    assert not {"sevenn", "nequip", "mace", "e3nn"} & set(loaded)


@pytest.mark.parametrize(
    "path",
    sorted(FIXTURES.glob("accelerated-*/*.pt.xz")),
    ids=lambda path: f"{path.parent.name}-{path.name.split('.')[0]}",
)
@pytest.mark.filterwarnings("error:keyreduce")
def test_pickles_of_every_release(path):
    name = path.name.split(".")[0]
    needed, package, _ = MODELS[name]
    pytest.importorskip(needed, reason=f"needs {needed}, which `make test-potentials` installs")
    if torch.__version__ < "2.16":
        pytest.skip("e3nn's generated code in these pickles was saved with torch 2.16")
    file = io.BytesIO(lzma.decompress(path.read_bytes()))
    model, batch, expected = torch.load(file, weights_only=False)
    assert_near(package.predict(model, batch), expected, 5e-5)
    taken = path_of(lambda: package.predict(model, batch))
    assert taken == ("exact" if name == "MACE-nonlinear" else "tables")
    model.load_state_dict(model.state_dict())
    keyreduce.restore(model)
    # The stock model itself rounds differently on the processor that stored these numbers.
    assert not operators_run_by(lambda: assert_near(package.predict(model, batch), expected, 2e-5))
    torch.save(model, file := io.BytesIO())
    assert b"keyreduce" not in file.getvalue()


def test_a_pickle_names_one_class_of_ours():
    torch.save(Pair("MACE", tabulate=True).fast, file := io.BytesIO())
    named = set(re.findall(rb"ckeyreduce[\w.]*\n\w+", file.getvalue()))
    assert named == {b"ckeyreduce.potentials._replacement\nPickledLayer"}
