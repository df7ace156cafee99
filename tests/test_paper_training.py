"""How a bare `--model` of the papers is trained, and that their recipes are left as published."""

import pytest
import torch
from phantoms import write_cohort
from torch.nn import functional as F

import voxwise
from voxwise.core.recipe import Recipe
from voxwise.nets.layers import bias_chains
from voxwise.planning.run import plan_architecture


def test_the_starting_bias_keeps_sdr_formers_gradients_from_shattering():
    def agreement(bias):
        """Between the gradients of a batch, and of the same with a little noise."""
        torch.manual_seed(0)
        network, voxels = (
            voxwise.create_model("sdr-former", 2, 2, (16, 16, 16), width=0.25),
            torch.randn(8, 2, 16, 16, 16),
        )
        bias_chains(network, bias)
        gradients = [
            torch.autograd.grad(
                F.cross_entropy(network(own), torch.arange(8) % 2), network.backbones[0].cnn[2].shortcut.weight
            )[0]
            for own in (voxels, voxels + 0.05 * torch.randn_like(voxels))
        ]
        return F.cosine_similarity(*(own.flatten() for own in gradients), dim=0)

    assert agreement(Recipe().chain_bias) > 0.7 > 0.5 > agreement(0)


@pytest.mark.parametrize(
    ("name", "narrow", "fusion"), [("sdr-former", 0.25, "siamese"), ("cdtransformer", 0.5, "channels")]
)
def test_only_a_bare_model_on_a_cpu_is_narrowed(name, narrow, fusion):
    assert plan_architecture(Recipe(model=name), on_cpu=True).width == narrow
    assert plan_architecture(Recipe(model=name), on_cpu=False).width == 1
    assert plan_architecture(Recipe(model=name, width=1), on_cpu=True).width == 1
    published = plan_architecture(Recipe.read(name), on_cpu=True)
    assert (published.width, published.fusion) == (1, fusion)


def test_a_bare_model_on_a_cpu_gets_a_small_input_that_its_recipe_repeats(tmp_path):
    table = write_cohort(tmp_path, patients=4, phases=("a", "b", "c"))
    quick = {"model": "sdr-former", "epochs": 1, "folds": 2, "measurements": "none", "device": "cpu"}
    recipe = voxwise.train(table, tmp_path / "run", **quick).recipe
    assert max(recipe.shape) <= 16
    assert (recipe.width, recipe.optimizer, recipe.mixup, recipe.chain_bias) == (0.25, "muon", 0, 1.5)
    assert Recipe.read("sdr-former").chain_bias == 0
