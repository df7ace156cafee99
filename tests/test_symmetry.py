import numpy as np
import pytest

import voxwise
from voxwise.core.crops import Crops
from voxwise.training.symmetry import Symmetry, find_symmetry

COUNT = 80
LABELS = np.arange(COUNT) % 2


def scans(draw):
    """Noise, with a bright box at `draw(label, random)`, which gives its corner and size."""
    random = np.random.default_rng(0)
    voxels = random.normal(0, 1, (COUNT, 16, 16, 16)).astype(np.float32)
    for volume, label in zip(voxels, LABELS, strict=True):
        corner, size = draw(label, random)
        volume[tuple(map(slice, corner, np.add(corner, size)))] += 3
    return voxels


def anywhere(random, size):
    return random.integers(17 - np.array(size)), size


def by_size(label, random):
    return anywhere(random, [3 + 2 * label] * 3)


def by_side(label, random):
    return [*random.integers(14, size=2), random.integers(6) + 8 * label], 3


def found(voxels, labels=LABELS):
    rows = np.arange(len(labels))
    return find_symmetry(Crops(voxels[:, None], np.ones((len(rows), 1), bool)), rows, labels)


@pytest.mark.parametrize(
    ("draw", "expected"),
    [
        (by_size, Symmetry("dhw", True, True)),
        (by_side, Symmetry()),
        (lambda label, random: (by_side(label, random)[0], 2 + 2 * label), Symmetry("dh")),
        (lambda label, random: anywhere(random, [(2, 10, 2), (2, 2, 10)][label]), Symmetry("dhw")),
        (lambda label, random: anywhere(random, [(10, 2, 2), (2, 6, 6)][label]), Symmetry("dhw", True)),
        (lambda label, random: ([0, 1, random.integers(14 - label)], 3 + label), Symmetry("w")),
    ],
    ids=["size", "side", "side and size", "direction in plane", "direction along the body", "a shared pose"],
)
def test_only_changes_that_go_unnoticed_are_kept(draw, expected):
    assert found(scans(draw)) == expected


def test_a_faint_finding_among_clutter_gives_no_evidence_for_any_flip():
    clutter = scans(lambda label, random: anywhere(random, [4] * 3))
    faint = scans(by_side) - scans(lambda label, random: (by_side(label, random)[0], 0))
    assert found(3 * clutter + 0.3 * faint) == Symmetry()


def test_too_few_cases_show_nothing():
    assert found(scans(by_size)[:30], LABELS[:30]) == Symmetry()


def test_whole_scans_whose_class_is_a_side_are_never_mirrored_across_it(tmp_path):
    np.savez(tmp_path / "a.npz", train_images=scans(by_side), train_labels=LABELS)
    settings = {"width": 0.25, "epochs": 1, "folds": 2}
    run = voxwise.train(tmp_path / "a.npz", tmp_path / "run", **settings)
    assert (run.recipe.mirrored, run.recipe.turns) == ("", False)
    assert [member.mirrors for member in voxwise.load(run).ensemble.networks()] == ["", ""]
    again = voxwise.train(tmp_path / "a.npz", tmp_path / "again", recipe=run.path / "recipe.toml")
    assert again.predictions.equals(run.predictions)


@pytest.mark.parametrize(("name", "mirrors"), [("vesselmnist3d", "dhw"), ("adrenalmnist3d_64", "")])
def test_vessels_lie_any_way_and_adrenal_glands_share_a_pose(shared, name, mirrors):
    with np.load(shared / f"medmnist/{name}.npz") as archive:
        step = 2 if "64" in name else 1
        assert (
            found(archive["train_images"][:, ::step, ::step, ::step], archive["train_labels"][:, 0]).mirrors == mirrors
        )
