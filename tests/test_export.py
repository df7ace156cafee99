import json

import numpy as np
import onnxruntime
import pytest
from phantoms import QUICK, edited, write_cohort

import voxwise
from voxwise.core.crops import Crops, centre
from voxwise.core.recipe import Columns
from voxwise.io.table import read_table


@pytest.mark.parametrize("name", ["auto", "sdr-former", "cdtransformer"])
def test_onnxruntime_gives_the_probabilities_that_predict_does(tmp_path, name, monkeypatch):
    monkeypatch.setattr("voxwise.nets.cdtransformer.BLOCKS", (1, 1, 1, 1))  # its blocks are alike, and slow to trace
    table = write_cohort(tmp_path, patients=5)
    settings = QUICK | {
        "model": name,
        "measurements": "none",
        "flip_axes": "w",
        "test_flips": name == "auto",
        "folds": 1,
    }
    # Tracing is slow, and one network shows that it converts.
    edited(table, table, lambda rows: rows.assign(split=["train"] * 4 + ["test"]))
    model = voxwise.load(voxwise.train(table, tmp_path / "run", **settings, repeats=1))
    assert voxwise.export(tmp_path / "run", tmp_path / "model.onnx") <= 1e-4

    described = json.loads((tmp_path / "model.onnx.json").read_text())
    crops = Crops.join([case.crops for _, case in model.prepared(read_table(table, Columns()), [])])
    arrays = vars(crops) | {"voxels": centre(crops.voxels, described["settings"]["shape"]).astype(np.float32)}
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    expected = model.predict(table)[[f"p_{name}" for name in described["classes"]]].to_numpy()
    for count in (1, 5):
        (found,) = session.run(None, {name: arrays[name][:count] for name in described["inputs"]})
        assert np.abs(found - expected[:count]).max() < 1e-4
