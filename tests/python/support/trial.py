"""A copy of a stock model that a test may edit, with the parts of each family under one name."""

import copy

import keyreduce
import torch

from support.models import MODELS, built, crystal, path_of, small_water


class Trial:
    """A new copy of a model. `tabulate` is `None` for the one that stays stock."""

    def __init__(self, name, tabulate):
        self.family, self.package, self.options = MODELS[name]
        self.model, self.tabulate = copy.deepcopy(built(name, torch.float32)), tabulate

    def speed_up(self, holder):
        return holder if self.tabulate is None else keyreduce.accelerate(holder, self.tabulate)

    def start(self):
        """Accelerate the model, and run it once so that it has whatever could go stale."""
        self.speed_up(self.model)
        self.assert_fused(self.predict, self.tabulate)
        return self.model

    def assert_fused(self, call, has_tables=False):
        if self.tabulate is not None:
            assert path_of(call) in (["tables"] if has_tables else ["exact", "tables", "both"])

    def batch(self, *structures):
        return self.package.batch(self.model, structures or [small_water(), crystal()])

    def predict(self, *structures, model=None):
        return list(self.package.predict(model or self.model, self.batch(*structures)))

    def without_forces(self):
        """Return the module that gives only energies, and a function of its caller to get them."""
        if self.family == "sevenn":
            self.model.delete_module_by_key("force_output")
            self.model.key_grad = None
        module = self.model.model.func if self.family == "nequip" else self.model
        key = {"sevenn": "inferred_total_energy", "nequip": "total_energy", "mace": "energy"}
        flags = {"compute_force": False} if self.family == "mace" else {}
        batch = self.batch()
        return module, lambda call: call(dict(batch), **flags)[key[self.family]].sum()

    def named(self, *endings):
        """Return the modules whose names have one of these endings."""
        found = [one for name, one in self.model.named_modules() if name.endswith(endings)]
        assert found
        return found

    def embedding(self):
        return self.named("edge_embedding", "bessel_encode", "radial_embedding")[0]

    def layers(self):
        return self.named("_convolution", "convnet.conv", "interactions.0", "interactions.1")

    def networks(self):
        return self.named("weight_nn", "edge_mlp", "conv_tp_weights")

    def radial_parameters(self, module):
        own = {id(one) for network in self.networks() for one in network.parameters()}
        return {key: one for key, one in module.named_parameters() if id(one) in own}
