"""Short runs of the three packages' own training commands, for the tests and the benchmarks.

A job writes its data and its input file into a folder, and keeps a checkpoint after every epoch.
"""

import csv
import json
import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar

import ase.io
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from water import water

UNDER_KEYREDUCE = sys.executable, "-m", "keyreduce", "run"


def write_water(path: Path, count: int, molecules: int, seed: int = 0) -> None:
    """Write boxes of water. ASE's cheap EMT labels them, since only the arithmetic matters here."""
    boxes = [water(molecules, seed + index) for index in range(count)]
    for atoms in boxes:
        atoms.calc = EMT()
        labels = {"energy": atoms.get_potential_energy(), "forces": atoms.get_forces()}
        atoms.calc = SinglePointCalculator(atoms, stress=atoms.get_stress(), **labels)
    ase.io.write(path, boxes)


def without_keyreduce(folder: Path, variables: Mapping[str, str]) -> dict[str, str]:
    """Return environment variables under which no Python can import keyreduce.

    The packages need the names that torch 2.16 made private, so those alone are put back.
    """
    spec = find_spec("keyreduce")
    assert spec is not None
    source = Path(str(spec.origin)).with_name("_torchscript.py").read_text()
    folder.mkdir(exist_ok=True)
    (folder / "sitecustomize.py").write_text(
        f"{source}\nenable_torchscript()\nimport sys\nsys.modules['keyreduce'] = None\n"
    )
    path = filter(None, [str(folder), variables.get("PYTHONPATH")])
    return {**variables, "PYTHONPATH": os.pathsep.join(path)}


def merged(settings: dict[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `settings` with the `changes` at every depth. A change to None deletes its key."""
    result = dict(settings)
    for key, value in changes.items():
        is_nested = isinstance(value, dict) and isinstance(result.get(key), dict)
        result[key] = merged(result[key], value) if is_nested else value
    return {key: value for key, value in result.items() if value is not None}


class Job(ABC):
    """By default the model is tiny. `REALISTIC` holds the changes that give a published size."""

    command: ClassVar[tuple[str, ...]]
    # The pattern that the checkpoints of the epochs match.
    checkpoints: ClassVar[str]
    REALISTIC: ClassVar[dict[str, Any]]

    def __init__(
        self,
        folder: Path,
        changes: Mapping[str, Any],
        structures: int = 4,
        molecules: int = 3,
        batch: int = 2,
    ) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        write_water(folder / "train.extxyz", structures, molecules)
        write_water(folder / "valid.extxyz", max(structures // 8, 2), molecules, seed=structures)
        # JSON is YAML too.
        (folder / "input.yaml").write_text(json.dumps(merged(self.settings(batch), changes)))

    @abstractmethod
    def settings(self, batch: int) -> dict[str, Any]:
        """Return the contents of the input file for two epochs."""

    @abstractmethod
    def losses(self) -> list[float]:
        """Return the losses or errors that the finished run has logged."""

    def ends_of_epochs(self) -> list[float]:
        """Return the times at which the finished run wrote its checkpoints."""
        return sorted(path.stat().st_mtime for path in self.folder.glob(self.checkpoints))


def _numbers_in(path: Path, *endings: str) -> list[float]:
    rows = csv.DictReader(path.read_text().splitlines())
    return [float(one) for row in rows for key, one in row.items() if one and key.endswith(endings)]


class SevenNetJob(Job):
    """`sevenn train`. Its realistic form fine-tunes SevenNet-0."""

    command = "sevenn", "train", "input.yaml"
    checkpoints = "checkpoint_[1-9]*.pth"
    REALISTIC: ClassVar[dict[str, Any]] = {
        "model": {
            "cutoff": 5.0,
            "channel": 128,
            "lmax": 2,
            "num_convolution_layer": 5,
            "irreps_manual": ["128x0e", *["128x0e+64x1e+32x2e"] * 4, "128x0e"],
            "cutoff_function": {"cutoff_function_name": "XPLOR", "cutoff_on": 4.5},
            "self_connection_type": "linear",
        },
        "train": {
            "optim_param": {"lr": 0.0001},
            "continue": {
                "checkpoint": "7net-0",
                **dict.fromkeys(["reset_optimizer", "reset_scheduler", "reset_epoch"], True),
            },
        },
    }

    def settings(self, batch: int) -> dict[str, Any]:
        model = {"cutoff": 4.0, "channel": 4, "lmax": 1, "num_convolution_layer": 2}
        return {
            "model": model | {"chemical_species": "auto", "is_parity": False},
            "train": {
                "epoch": 2,
                "per_epoch": 1,
                "device": "cpu",
                "optim_param": {"lr": 0.005},
                "scheduler_param": {"gamma": 0.99},
            },
            "data": {
                "batch_size": batch,
                "load_trainset_path": ["train.extxyz"],
                "load_validset_path": ["valid.extxyz"],
            },
        }

    def losses(self) -> list[float]:
        return _numbers_in(max(self.folder.glob("lc*.csv")), "RMSE", "Loss")


class MaceJob(Job):
    """`mace_run_train`. Its realistic form has the shape of MACE-MP-0 medium, in float32."""

    command = "mace_run_train", "--config", "input.yaml"
    checkpoints = "checkpoints/*_epoch-*.pt"
    REALISTIC: ClassVar[dict[str, Any]] = {
        "hidden_irreps": "128x0e + 128x1o",
        "r_max": 6.0,
        "max_ell": 3,
        "correlation": 3,
        "num_radial_basis": 10,
        "interaction_first": "RealAgnosticResidualInteractionBlock",
        "default_dtype": "float32",
        "ema": True,
    }

    def settings(self, batch: int) -> dict[str, Any]:
        model = {"hidden_irreps": "4x0e + 4x1o", "r_max": 4.0, "max_ell": 1, "correlation": 2}
        return model | {
            "name": "water",
            "train_file": "train.extxyz",
            "valid_file": "valid.extxyz",
            "energy_key": "energy",
            "forces_key": "forces",
            "E0s": "average",
            "batch_size": batch,
            "max_num_epochs": 2,
            "device": "cpu",
            "plot": False,
            "keep_checkpoints": True,
            "save_all_checkpoints": True,
        }

    def losses(self) -> list[float]:
        lines = next(self.folder.glob("results/*_train.txt")).read_text().splitlines()
        return [json.loads(line)["loss"] for line in lines]


class NequIPJob(Job):
    """`nequip-train`. Its realistic form is the preset M."""

    command = "nequip-train", "-cn", "input.yaml"
    checkpoints = "epoch*.ckpt"
    REALISTIC: ClassVar[dict[str, Any]] = {
        "cutoff": 5.0,
        "training_module": {
            "model": {"num_layers": None, "num_features": None, "model_dtype": "float32"}
        },
    }

    def settings(self, batch: int) -> dict[str, Any]:
        def made(target: str, **arguments: Any) -> dict[str, Any]:
            return {"_target_": target, **arguments}

        loader = made("torch.utils.data.DataLoader", batch_size=batch)
        types = made(
            "nequip.data.transforms.ChemicalSpeciesToAtomTypeMapper",
            model_type_names=["H", "O"],
            chemical_species_to_atom_type_map={"H": "H", "O": "O"},
        )
        neighbours = made("nequip.data.transforms.NeighborListTransform", r_max="${cutoff}")
        model = made(
            "nequip.model.PresetNequIPGNNModel",
            preset="M",
            num_layers=2,
            num_features=4,
            seed=0,
            model_dtype="float64",
            type_names=["H", "O"],
            r_max="${cutoff}",
            avg_num_neighbors=30.0,
            per_type_energy_shifts=0.0,
            per_type_energy_scales=1.0,
        )
        saver = "lightning.pytorch.callbacks.ModelCheckpoint"
        return {
            "run": ["train"],
            "cutoff": 4.0,
            "data": made(
                "nequip.data.datamodule.ASEDataModule",
                seed=0,
                train_file_path=str(self.folder / "train.extxyz"),
                val_file_path=str(self.folder / "valid.extxyz"),
                transforms=[types, neighbours],
                train_dataloader=loader,
                val_dataloader=loader,
            ),
            "trainer": made(
                "lightning.Trainer",
                accelerator="cpu",
                max_epochs=2,
                logger=made("lightning.pytorch.loggers.CSVLogger", save_dir="."),
                callbacks=[made(saver, dirpath=".", filename="{epoch}", save_top_k=-1)],
            ),
            "training_module": made(
                "nequip.train.EMALightningModule",
                loss=made("nequip.train.EnergyForceLoss"),
                val_metrics=made("nequip.train.EnergyForceMetrics"),
                optimizer=made("torch.optim.Adam", lr=0.005),
                model=model,
            ),
        }

    def losses(self) -> list[float]:
        return _numbers_in(max(self.folder.glob("lightning_logs/*/metrics.csv")), "weighted_sum")
