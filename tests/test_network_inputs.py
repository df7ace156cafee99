"""What a network is shown beside the voxels, and what it is kept from seeing."""

import numpy as np
import pandas as pd
import pytest
import torch
from phantoms import edited, save
from plans import input_plan, network_plan

import voxwise
from voxwise.core.recipe import Architecture
from voxwise.training.augment import Augmenter
from voxwise.training.filling import filled
from voxwise.training.network import FoldNetwork
from voxwise.training.objectives import mixed, outline_loss
from voxwise.training.transfer import Transfer

ALONE = {"measurements": "none", "folds": 2, "width": 0.25, "epochs": 12, "shape": (12, 12, 12)}


@pytest.fixture(scope="module")
def walls(tmp_path_factory):
    """The scans are noise, and only the thickness of the outer segment differs between the classes."""
    folder, random, rows = tmp_path_factory.mktemp("walls"), np.random.default_rng(0), []
    radius = np.linalg.norm(np.indices((24, 24, 24)) - 11.5, axis=0)
    for index in range(24):
        mask = (radius < 9).astype(np.uint8) + (radius < (4, 7)[index % 2] + random.uniform(-0.5, 0.5))
        save(folder / f"{index}.nii", random.normal(size=mask.shape).astype(np.float32), np.eye(4))
        save(folder / f"{index}-mask.nii", mask, np.eye(4))
        rows.append({"label": ("thick", "thin")[index % 2], "image": f"{index}.nii", "mask": f"{index}-mask.nii"})
    pd.DataFrame(rows).to_csv(folder / "t.csv", index=False)
    return folder / "t.csv", voxwise.train(folder / "t.csv", folder / "run", mask_value="all", **ALONE)


def test_the_network_learns_from_segments_and_not_without_them(walls, tmp_path):
    table, run = walls
    blind = voxwise.train(table, tmp_path / "run", mask_value="all", segment_channels=False, **ALONE)
    assert run.metrics["cv"]["auc"]["value"] > 0.95 > 0.8 > blind.metrics["cv"]["auc"]["value"]
    assert "given the segments 1 and 2 as channels" in run.report.read_text()


def test_a_case_without_the_segments_is_flagged_and_a_point_is_refused(walls, tmp_path):
    table, run = walls
    model, one = voxwise.load(run), edited(table, tmp_path / "one.csv", lambda rows: rows[:1])
    assert model.predict(one, mask_value="all")["unusual"][0] == ""
    assert "lacks the segments 1, 2" in model.predict(one, mask_value="2")["unusual"][0]
    with pytest.raises(voxwise.InputError, match="--no-segment-channels"):
        model.predict(image=table.parent / "0.nii", point_voxel="12 12 12")


def test_segments_are_exported(walls, tmp_path):
    assert voxwise.export(walls[1], tmp_path / "model.onnx") < 1e-4
    assert '"segments": "float32 (batch, phase, segment' in (tmp_path / "model.onnx.json").read_text()


def test_a_network_without_segments_takes_the_voxels_kernels_from_one_with_them():
    source, target = (
        FoldNetwork(Architecture(model="compact", width=0.25), input_plan(["a", "b"], segments=segments), 2)
        for segments in (("1", "2"), ())
    )
    Transfer([source], same_target=True).apply(target)
    theirs, own = (next(network.network.backbones.parameters()) for network in (source, target))
    assert torch.equal(theirs[:, :1], own)


def test_outlines_move_with_the_voxels_and_only_their_true_place_gives_a_small_loss():
    outlines = torch.zeros(6, 2, 12, 12, 12)
    outlines[:, 0, 2:6, 2:6, 6:10] = outlines[:, 1, 6:10, 4:8, 2:6] = 1
    augment = Augmenter(network_plan(crop_shape=(12, 12, 12), flips=True, turns=True, rotation=20, phase_dropout=0))
    batch = augment(3 * outlines, torch.ones(6, 2, dtype=torch.bool), np.random.default_rng(0), outlines)
    voxels, present, moved = mixed(batch, 0.9)
    assert torch.allclose(voxels, 3 * moved, atol=1e-5)
    marks = torch.nn.functional.avg_pool3d(moved, 2).logit(1e-4) + 2
    assert 3 * outline_loss(marks, moved, present) < outline_loss(marks.flip(4), moved, present)


def test_the_side_task_is_used_only_where_the_masks_are_hidden_from_the_network(walls, run, tmp_path):
    assert (run.recipe.outlining, walls[1].recipe.outlining) == (10, 0)
    with pytest.raises(voxwise.InputError, match="--outlining needs a mask in every row"):
        voxwise.train(walls[0], tmp_path / "run", mask_value="all", outlining=1, **ALONE)


def test_padding_is_filled_with_tissue_and_never_with_a_lesion_or_an_absent_phase():
    voxels, present = torch.ones(6, 2, 12, 12, 12), torch.ones(6, 2, dtype=torch.bool)
    voxels[:, :, 4:8, 4:8, 4:8] = 9
    voxels[:3, :, :4] = voxels[:3, :, 8:] = torch.nan
    voxels[5, 1], present[5, 1] = 0, False
    result = filled(voxels, present, np.full((6, 3), 1.5), np.arange(6) != 2, np.random.default_rng(0))
    assert torch.equal(result[~voxels.isnan()], voxels[~voxels.isnan()])
    added = result[:2][voxels[:2].isnan()]
    assert set(added[~added.isnan()].tolist()) == {1}
    assert added.isnan().float().mean() < 0.1
    assert torch.equal(result[2].isnan(), voxels[2].isnan())
