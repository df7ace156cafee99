"""What a released version stored must keep opening, and predict what it did."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from phantoms import QUICK, ball, write_cohort, write_rows

import voxwise
from voxwise import InputError
from voxwise.io.run import Run

STORED = Path(__file__).parent / "stored"


def boxes(folder):
    """MR with a box, whose size was an input of the network's head."""

    def draw(index, random):
        radius = 3 + index % 2 + random.random()
        image = 50 * (1 + index) * (1 + ball(16, radius) + random.normal(0, 0.1, (16,) * 3))
        return {"label": index % 2, "image": image, "box_voxel": " ".join([f"{7.5 - radius:.0f}"] * 3 + ["11"] * 3)}

    return write_rows(folder, 8, draw)


def silhouettes(folder):
    """Whole scans with two values, whose thickness was measured."""
    return write_rows(folder, 8, lambda index, random: {"label": index % 2, "image": ball(14, 3 + index / 3)})


def pieces(folder):
    """A mask with a second focus, which was left out."""

    def draw(index, random):
        mask = ball(24, 3 + index % 2, (6, 6, 12)) | ball(24, 2.5, (19, 19, 12))
        return {"label": index % 2, "image": 150.0 * mask + random.normal(-100, 10, mask.shape), "mask": mask}

    return write_rows(folder, 8, draw)


@pytest.mark.parametrize(("number", "network"), [(1, "resnet8"), (2, "compact")])
def test_a_stored_run_predicts_what_it_did_when_it_was_saved(tmp_path, number, network):
    # Trained on this same synthetic cohort, with its last two rows as the test split.
    run, table = Run(STORED / f"format-{number}"), write_cohort(tmp_path, patients=10)
    expected = run.predictions.query("split == 'test'")
    found = voxwise.load(run).predict(table)
    assert found["p_dark"][8:].tolist() == pytest.approx(expected["p_dark"].tolist(), abs=1e-4)
    assert found["learned_from"].tolist() == ["this scan"] * 8 + [""] * 2
    assert voxwise.load(run).ensemble.networks()[0].architecture.model == network
    assert (run.recipe.folds, len(run.cohort), sorted(run.metrics)) == (2, 10, ["cv", "test"])


@pytest.mark.parametrize("cohort", [boxes, silhouettes, pieces])
def test_every_kind_of_measurement_in_format_2_predicts_as_it_did(tmp_path, cohort):
    folder = STORED / f"format-2-{cohort.__name__}"
    found, expected = voxwise.predict(folder, cohort(tmp_path)), pd.read_csv(folder / "predicted.csv")
    assert expected["p_1"].std() > 0.003
    assert np.allclose(found[["p_1", "disagreement"]], expected[["p_1", "disagreement"]], atol=1e-4)


def test_a_stored_run_serves_every_command(tmp_path):
    run, table = STORED / "format-2", write_cohort(tmp_path / "new", patients=4, seed=3)
    predicted = voxwise.predict(run, table)["p_dark"].tolist()
    assert voxwise.evaluate(run, table, tmp_path / "test").predictions["p_dark"].tolist() == pytest.approx(predicted)
    assert voxwise.explain(run, table, tmp_path / "maps")["p_dark"].tolist() == pytest.approx(predicted, abs=1e-5)
    again = voxwise.train(table, tmp_path / "again", recipe=run / "recipe.toml", init=run, epochs=1, repeats=1)
    assert (again.recipe.model, again.recipe.width, again.recipe.shape) == ("compact", 0.0625, QUICK["shape"])


def test_a_stored_model_is_exported_with_its_own_measurements(tmp_path):
    voxwise.export(STORED / "format-2-boxes", tmp_path / "model.onnx")
    shapes = {feed.name: feed.shape[1:] for feed in onnxruntime.InferenceSession(tmp_path / "model.onnx").get_inputs()}
    assert shapes["measurements"] == [3]


@pytest.mark.parametrize(
    ("part", "change"),
    [("calibration", {"threshold": 5}), ("preparation", {"spacing": None}), ("preparation", {"intensity": None})],
)
def test_an_impossible_edit_to_an_old_model_is_refused(tmp_path, part, change):
    file = shutil.copytree(STORED / "format-2/model", tmp_path / "model") / "model.json"
    card = json.loads(file.read_text())
    file.write_text(json.dumps(card | {part: card[part] | change}))
    with pytest.raises(InputError, match="damaged"):
        voxwise.load(file.parent)
