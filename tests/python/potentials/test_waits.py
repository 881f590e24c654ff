"""How often an accelerated step would wait for a GPU, and that its checks still see each edit.

CPU tensors take the paths that Python takes for a GPU. The waits within keyreduce's own operators
are counted in tests/python/cuda.
"""

import pytest
import torch
from support.assertions import assert_near, raises
from support.model_edits import CASES, Halve, insert, with_other_signs
from support.models import Pair, each_of
from support.trial import Trial
from support.waits import as_if_captured, as_if_on_a_gpu, waits_of

pytestmark = pytest.mark.no_kernels

# Each model's convolutions, contractions, and self-connections that go by species.
PARTS = {
    "SevenNet-0": (5, 0, 0),
    "SevenNet": (3, 0, 3),
    "NequIP": (2, 0, 1),
    "NequIP-parity": (3, 0, 2),
    "MACE": (2, 2, 2),
    "MACE-density": (2, 2, 2),
}


@each_of(*PARTS, quick=("NequIP", "MACE-density"))
@pytest.mark.parametrize("tabulate", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_step_waits_once_for_each_thing_that_it_derives_and_never_if_captured(name, tabulate):
    pair = Pair(name, tabulate=tabulate)
    batch = pair.batch()

    def waits(model):
        return waits_of(lambda: pair.predict(model, batch), torch.device("cpu"))

    with as_if_on_a_gpu():
        pair.assert_agree(batch)
    own, tables = waits(pair.stock), PARTS[name][0] if tabulate else 0
    assert waits(pair.fast) - own == sum(PARTS[name]) + tables
    with as_if_captured():
        assert waits(pair.fast) == own
        pair.assert_agree(batch)


@pytest.mark.parametrize(
    ("case", "model"),
    [
        ("an_inserted_module_that_does_so_in_place", "NequIP"),
        ("coefficients_that_are_copied_in", "MACE"),
        ("a_site_that_is_a_mixture", "MACE"),
    ],
)
def test_an_edit_on_a_gpu(case, model):
    run, _, tolerance = CASES[case]
    expected = run(Trial(model, None))
    with as_if_on_a_gpu():
        assert_near(run(Trial(model, True)), expected, tolerance)


def edit_coefficients(trial):
    for key, value in with_other_signs(trial.model).items():
        trial.model.get_buffer(key).data.copy_(value)


def edit_the_radial_network(trial):
    next(trial.networks()[1].parameters()).data.mul_(2)


def edit_the_embedding(trial):
    insert(trial.model, Halve(), "0_")


@pytest.mark.parametrize("edit", [edit_coefficients, edit_the_radial_network, edit_the_embedding])
def test_a_captured_step_asserts_that_nothing_was_edited(edit):
    trial = Trial("SevenNet", True)
    trial.start()
    edit(trial)
    with as_if_captured(), raises(RuntimeError, "keyreduce.accelerate", "changed"):
        trial.predict()


def test_a_gpu_asserts_that_the_layers_of_a_step_have_the_same_edges():
    def reverse(_, args):
        args[0]["edge_index"].data.copy_(args[0]["edge_index"].flip(0))

    trial = Trial("NequIP", False)
    trial.start()
    trial.layers()[1].register_forward_pre_hook(reverse)
    with as_if_on_a_gpu(), raises(RuntimeError, "the edge index was edited"):
        trial.predict()
