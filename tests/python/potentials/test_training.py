"""A few steps of each package's own training give the same losses with and without `accelerate`."""

import pytest
import torch
from support.models import Pair, assert_near, crystal, operators_run_by, small_water

pytestmark = [pytest.mark.no_kernels, pytest.mark.slow]
STEPS = 4


def assert_same_losses(pair, train):
    ours = []
    assert "convolve" in operators_run_by(lambda: ours.extend(train(pair.fast)))
    theirs = train(pair.stock)
    assert len(theirs) == STEPS
    assert abs(theirs[-1] / theirs[0] - 1) > 0.01
    assert_near([torch.tensor(ours)], [torch.tensor(theirs)], 1e-4)


def labelled():
    from ase.calculators.lj import LennardJones
    from ase.calculators.singlepoint import SinglePointCalculator

    structures = [small_water(), crystal()]
    for atoms in structures:
        toy = LennardJones(epsilon=0.1, sigma=0.9)
        toy.calculate(atoms)
        labels = {key: toy.results[key] for key in ("energy", "forces", "stress")}
        atoms.calc = SinglePointCalculator(atoms, **labels)
    return structures


def test_sevennet():
    pair = Pair("SevenNet-0")
    from sevenn.atom_graph_data import AtomGraphData
    from sevenn.train.dataload import _set_atoms_y, atoms_to_graph
    from sevenn.train.trainer import Trainer
    from sevenn.util import load_checkpoint
    from torch_geometric.loader import DataLoader

    config = load_checkpoint("7net-0").config
    config |= {"device": "cpu", "is_ddp": False, "optim_param": {"lr": 1e-3}}
    graphs = [atoms_to_graph(one, pair.stock.cutoff) for one in _set_atoms_y(labelled())]
    loader = DataLoader(list(map(AtomGraphData.from_numpy_dict, graphs)), batch_size=2)

    def train(model):
        trainer, losses = Trainer.from_config(model, config), []

        class Recorder:
            def update(self, output):
                terms = [w * loss.get_loss(output, model) for loss, w in trainer.loss_functions]
                losses.append(sum(terms).item())

        for _ in range(STEPS):
            trainer.run_one_epoch(loader, True, Recorder())
        return losses

    assert_same_losses(pair, train)


def test_nequip(monkeypatch):
    pair = Pair("NequIP")
    import lightning
    from nequip.train import NequIPLightningModule

    batch = pair.batch(*labelled())

    def train(model):
        losses = []

        class Recorder(lightning.Callback):
            def on_train_batch_end(self, trainer, module, outputs, *_):
                losses.append(outputs["loss"].item())

        monkeypatch.setattr(NequIPLightningModule, "_build_model", lambda *_: model.train())
        module = NequIPLightningModule(
            model={},
            num_datasets={"train": 1, "val": 0, "test": 0},
            optimizer={"_target_": "torch.optim.Adam", "lr": 0.01},
            loss={"_target_": "nequip.train.EnergyForceLoss"},
        )
        quiet = {f"enable_{part}": False for part in ("checkpointing", "progress_bar")}
        trainer = lightning.Trainer(max_epochs=1, logger=False, callbacks=Recorder(), **quiet)
        trainer.fit(module, torch.utils.data.DataLoader([batch] * STEPS, batch_size=None))
        return losses

    assert_same_losses(pair, train)


def test_mace():
    pair = Pair("MACE")
    from mace import data, modules, tools
    from mace.tools.train import take_step

    table, graphs = tools.AtomicNumberTable(pair.stock.atomic_numbers.tolist()), []
    for atoms in labelled():
        config = data.config_from_atoms(atoms)
        config.properties |= {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        config.property_weights |= {"energy": 1.0, "forces": 1.0}
        graphs.append(data.AtomicData.from_config(config, table, float(pair.stock.r_max)))
    outputs = {"forces": True, "virials": False, "stress": False}

    def train(model):
        optimiser = torch.optim.Adam(model.train().parameters(), lr=0.02)
        loss, batch = modules.WeightedEnergyForcesLoss(), tools.torch_geometric.Batch.from_data_list
        return [
            take_step(model, loss, batch(graphs), optimiser, None, outputs, 10.0, "cpu")[0].item()
            for _ in range(STEPS)
        ]

    assert_same_losses(pair, train)
