"""What a released version stored must keep opening."""

from pathlib import Path

import pytest
from phantoms import write_cohort

import voxwise
from voxwise.io.run import Run


def test_a_format_1_run_predicts_what_it_did_when_it_was_saved(tmp_path):
    # Trained on this same synthetic cohort, with its last two rows as the test split.
    run = Run(Path(__file__).parent / "stored/format-1")
    expected = run.predictions.query("split == 'test'")
    found = voxwise.load(run).predict(write_cohort(tmp_path, patients=10))[8:]
    assert found["p_dark"].tolist() == pytest.approx(expected["p_dark"].tolist(), abs=1e-4)
    assert voxwise.load(run).ensemble.card.architecture.model == "resnet8"
    assert (run.recipe.folds, len(run.cohort), sorted(run.metrics)) == (2, 10, ["cv", "test"])
