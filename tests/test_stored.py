"""What a released version stored must keep opening."""

from pathlib import Path

import pytest
from phantoms import write_cohort

import voxwise
from voxwise.io.run import Run


@pytest.mark.parametrize(("number", "network"), [(1, "resnet8"), (2, "auto")])
def test_a_stored_run_predicts_what_it_did_when_it_was_saved(tmp_path, number, network):
    # Trained on this same synthetic cohort, with its last two rows as the test split.
    run = Run(Path(__file__).parent / f"stored/format-{number}")
    expected = run.predictions.query("split == 'test'")
    found = voxwise.load(run).predict(write_cohort(tmp_path, patients=10))[8:]
    assert found["p_dark"].tolist() == pytest.approx(expected["p_dark"].tolist(), abs=1e-4)
    assert voxwise.load(run).ensemble.card.architecture.model == network
    assert (run.recipe.folds, len(run.cohort), sorted(run.metrics)) == (2, 10, ["cv", "test"])
