import numpy as np
import pytest
import torch
from plans import network_plan
from scipy import ndimage

from voxwise.core.crops import centre
from voxwise.core.recipe import Recipe
from voxwise.training.augment import Augmenter
from voxwise.training.step import learning_rate

STILL = {"flips": False, "turns": False, "rotation": 0, "tilt": 0, "zoom": 0, "shift": 0, "phase_dropout": 0}


def augmenter(**settings):
    return Augmenter(
        network_plan(**{"shape": (6, 8, 8), "crop_shape": (9, 12, 12), "spacing": (3, 1, 1)} | STILL | settings)
    )


def apply(augment, voxels):
    return augment(voxels, torch.ones(voxels.shape[:2], dtype=torch.bool), np.random.default_rng(0))


def test_with_nothing_to_change_it_gives_the_crop_that_prediction_sees():
    voxels = torch.randn(2, 3, 9, 12, 12)
    assert torch.allclose(apply(augmenter(), voxels)[0], centre(voxels, (6, 8, 8)), atol=1e-5)


@pytest.mark.parametrize(("tilt", "turns", "about"), [(0, True, {0}), (25, True, {0, 1, 2}), (25, False, None)])
@pytest.mark.parametrize("without_border_padding", [set(), {"cpu"}], ids=["usual", "as on MPS"])
def test_resampling_equals_scipys(monkeypatch, without_border_padding, tilt, turns, about):
    monkeypatch.setattr("voxwise.training.augment._WITHOUT_BORDER_PADDING", without_border_padding)
    augment = augmenter(flips=True, turns=turns, rotation=40, tilt=tilt, zoom=0.2, shift=0.2, warping=1)
    voxels, (transforms, axes) = torch.randn(12, 2, 9, 12, 12), augment.transforms(12, np.random.default_rng(0))
    found = augment.resample(voxels, transforms, axes)
    assert (axes if axes is None else set(axes)) == about
    for case, transform in enumerate(transforms):
        offset = transform[:, 3] + (4, 5.5, 5.5) - transform[:, :3] @ (2.5, 3.5, 3.5)
        expected = ndimage.affine_transform(
            voxels[case, 1].numpy(), transform[:, :3], offset, (6, 8, 8), order=1, mode="nearest"
        )
        assert np.allclose(found[case][1], expected, atol=1e-4)


def test_rotations_are_rigid_in_millimetres():
    spacing = np.array([3, 1, 1])
    for transform in augmenter(rotation=90, tilt=45, warping=1).transforms(10, np.random.default_rng(0))[0]:
        in_mm = spacing[:, None] * transform[:, :3] / spacing
        assert np.allclose(in_mm @ in_mm.T, np.eye(3))


def test_without_flips_left_stays_left():
    voxels = torch.zeros(64, 1, 9, 12, 12)
    voxels[..., 7:] = 1
    for flips in (False, True):
        out = apply(augmenter(flips=flips, rotation=10, shift=0.05), voxels)[0]
        assert (out[..., 4:].sum((1, 2, 3, 4)) > out[..., :4].sum((1, 2, 3, 4))).all() != flips


@pytest.mark.parametrize(("axes", "tilt", "count"), [("dhw", 10, 6), ("dhw", 0, 2), ("hw", 10, 2), ("dh", 0, 1)])
def test_turns_move_only_axes_that_may_be_flipped(axes, tilt, count):
    orders = network_plan(shape=(8, 8, 8), spacing=(1, 1, 1), turns=True, tilt=tilt, flip_axes=axes).axis_orders
    assert len(orders) == count
    assert all(order[at] == at for order in orders for at, axis in enumerate("dhw") if axis not in axes)


def test_phase_dropout_keeps_one_phase_and_never_invents_one():
    present = torch.tensor([[True, False, True]]).repeat(200, 1)
    _, kept = augmenter(phase_dropout=0.9)(torch.zeros(200, 3, 9, 12, 12), present, np.random.default_rng(0))
    assert kept.any(dim=1).all()
    assert not kept[:, 1].any()
    assert kept.sum() < 230


def test_the_shipped_schedules_are_the_papers():
    sdr, baseline = Recipe.read("sdr-former"), Recipe.read("medmnist-baseline")
    assert [learning_rate(sdr, epoch / 200) for epoch in (2.5, 5, 102.5, 200)] == pytest.approx([5e-5, 1e-4, 5e-5, 0])
    assert [learning_rate(baseline, epoch / 100) for epoch in (49, 50, 75)] == pytest.approx([1e-3, 1e-4, 1e-5])
